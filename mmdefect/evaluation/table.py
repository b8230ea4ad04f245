"""Format metrics as text."""

from collections.abc import Mapping, Sequence

from mmdefect.evaluation.corruptions import CORRUPTIONS, STRENGTHS


def get_class_rows(metrics: Mapping[str, float], classes: Sequence[str]) -> list[list[str]]:
    """Return name, AP50, AP75 and AP50-95 per class and overall; a dash without ground truth."""
    rows = [(name, f'{name}_AP_50', f'{name}_AP_75', f'{name}_precision') for name in classes]
    rows.append(('all classes', 'bbox_mAP_50', 'bbox_mAP_75', 'bbox_mAP'))
    return [
        [name, *(f'{x:.3f}' if (x := metrics.get(f'coco/{key}', -1)) >= 0 else '-' for key in keys)]
        for name, *keys in rows
    ]


def format_scores(metrics: Mapping[str, float], classes: Sequence[str]) -> str:
    rows = [['class', 'AP50', 'AP75', 'AP50-95'], *get_class_rows(metrics, classes)]
    return '\n'.join('{1:>7}{2:>7}{3:>9}  {0}'.format(*row) for row in rows)


# A metric's key -> a template that applies if that key is present.
NOTE_TEMPLATES = {
    'image/auroc': (
        'Image AUROC {image/auroc:.3f}, of {image/defective_count:,} defective against '
        '{image/defect_free_count:,} defect-free. With false alarms on at most 1%, 5% and 10% of '
        'those, {image/detection_rate_at_1:.1%}, {image/detection_rate_at_5:.1%} and '
        '{image/detection_rate_at_10:.1%} of the defective images are detected.'
    ),
    'best_f1/recall': (
        'At the best F1 (score {best_f1/threshold:.2f}): precision {best_f1/precision:.3f}, '
        'recall {best_f1/recall:.3f}.'
    ),
    'errors/missed': (
        'mAP50 lost to errors: classification {errors/classification:.3f}, localization '
        '{errors/localization:.3f}, both {errors/both:.3f}, duplicate {errors/duplicate:.3f}, '
        'background {errors/background:.3f}, missed {errors/missed:.3f}.'
    ),
    'voc/mAP_50': (
        "By other rules: VOC 11-point {voc/mAP_50:.3f}; Ultralytics 8.3's "
        '{ultralytics/mAP_50:.3f} mAP50 and {ultralytics/mAP:.3f} mAP50-95.'
    ),
    'model/gflops': (
        '{model/parameters:,} parameters ({model/fused_parameters:,} fused); {model/gflops:.2f} '
        'GFLOPs per input, not counting {model/attention_gflops:.2f} in attention products.'
    ),
    'speed/fps': (
        '{speed/preprocess_ms:.2f} ms pre-processing, {speed/inference_ms:.2f} ms inference and '
        '{speed/postprocess_ms:.2f} ms post-processing: {speed/fps:.0f} FPS at batch 1.'
    ),
}


def format_notes(metrics: Mapping[str, float]) -> list[str]:
    return [
        template.format_map(metrics) for key, template in NOTE_TEMPLATES.items() if key in metrics
    ]


def get_robustness_rows(metrics: Mapping[str, float]) -> dict[str, list[float]]:
    """Return mAP50 by strength, for each corruption that was scored."""
    return {
        kind: [metrics[f'robustness/{kind}_{strength}'] for strength in STRENGTHS]
        for kind in CORRUPTIONS
        if f'robustness/{kind}_1' in metrics
    }


def format_robustness(metrics: Mapping[str, float]) -> str:
    rows = [
        ''.join(f'{score:8.3f}' for score in scores) + f'  {kind}'
        for kind, scores in get_robustness_rows(metrics).items()
    ]
    return '\n'.join([f'{"mild":>8}{"medium":>8}{"strong":>8}  mAP50 under', *rows]) if rows else ''
