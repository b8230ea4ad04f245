"""Strip inspection: thresholds, rules, the inspection record and reports. No torch imports."""
