// A zoomable map of a coil, with one lane per camera. The report and the live view share it.
const MAP = { width: 1000, left: 62, right: 12, laneGap: 22, axisHeight: 40, minMarkSize: 7, hitTolerance: 4, maxZoom: 1e5 };
const STATUS_COLOURS = { review: '#d98200', reject: '#d0342c' };

const formatNumber = (value, digits = 0) => value.toLocaleString('en', { minimumFractionDigits: digits, maximumFractionDigits: digits });

class CoilMap {
  range = null; // [start, end] along the strip; null shows the whole coil, however it grows

  /** `container` is the markup of coil_map.html. `onSelect` receives every mark under a click. */
  constructor(container, onSelect) {
    this.svg = container.querySelector('svg');
    this.tooltip = createSvgElement('title');
    const zoomCentre = (factor) => this.zoom(factor, MAP.left + this.plotWidth / 2);
    const actions = { 'map-in': () => zoomCentre(2), 'map-out': () => zoomCentre(0.5), 'map-fit': () => this.showRange(null) };
    for (const button of container.querySelectorAll('button')) button.onclick = actions[button.name];
    const toUnits = (pixels) => (pixels * MAP.width) / this.svg.clientWidth;
    addZoomGestures(container.querySelector('.plot'), (dx) => this.pan(toUnits(dx)), (factor, x) => this.zoom(factor, toUnits(x)));
    const findMarks = ({ clientX, clientY }) => {
      const { left, top } = this.svg.getBoundingClientRect();
      const [x, y, margin] = [toUnits(clientX - left), toUnits(clientY - top), MAP.hitTolerance];
      const isHit = (box) => x >= box.x - margin && x <= box.x + box.width + margin && y >= box.y - margin && y <= box.y + box.height + margin;
      return this.drawn.filter(({ box }) => isHit(box)).map(({ item }) => item);
    };
    this.svg.onclick = (event) => findMarks(event).length && onSelect(findMarks(event));
    this.svg.onpointermove = (event) => {
      const marks = findMarks(event);
      this.svg.style.cursor = marks.length ? 'pointer' : '';
      this.tooltip.textContent = marks.slice(0, 8).map(({ text }) => text).concat(marks.length > 8 ? [`and ${marks.length - 8} more`] : []).join('\n');
    };
  }

  get plotWidth() {
    return MAP.width - MAP.left - MAP.right;
  }

  getRange() {
    return this.range ?? [0, this.coil.length || 1];
  }

  /**
   * `coil` has `length`, `units`, `cameras` ({name, width}), and three lists of {start, end, text}:
   * `marks` add camera, left, right, colour and isViolation; `gaps` camera; `violations` verdict.
   */
  setCoil(coil) {
    this.coil = coil;
    this.showRange(this.range);
  }

  showRange(range) {
    const { length } = this.coil;
    const span = range ? Math.max(range[1] - range[0], length / MAP.maxZoom) : length;
    const start = range ? clamp(range[0], 0, length - span) : 0;
    this.range = span < length ? [start, start + span] : null;
    this.draw();
  }

  pan(dx) {
    const [start, end] = this.getRange();
    const shift = (dx / this.plotWidth) * (end - start);
    if (this.range) this.showRange([start - shift, end - shift]);
  }

  zoom(factor, x) {
    if (!this.range && factor <= 1) return false;
    const [start, end] = this.getRange();
    const anchor = start + clamp((x - MAP.left) / this.plotWidth, 0, 1) * (end - start);
    const limited = Math.min(factor, ((end - start) * MAP.maxZoom) / (this.coil.length || 1));
    this.showRange([anchor - (anchor - start) / limited, anchor + (end - anchor) / limited]);
  }

  draw() {
    const { cameras, units, marks, gaps, violations } = this.coil;
    const [start, end] = this.getRange();
    const laneHeight = Math.max(180 / cameras.length, 80);
    const bottom = cameras.length * (laneHeight + MAP.laneGap);
    const lanes = new Map(cameras.map(({ name, width }, index) => [name, { width, top: MAP.laneGap + index * (laneHeight + MAP.laneGap) }]));
    const toX = (position) => MAP.left + clamp((position - start) / (end - start), 0, 1) * this.plotWidth;
    const isInRange = (item) => item.end >= start && item.start <= end;
    const widen = (low, high) => [Math.min(low, (low + high - MAP.minMarkSize) / 2), Math.max(high - low, MAP.minMarkSize)].map(Math.round);
    const getBox = (item, top, lower) => {
      const [[x, width], [y, height]] = [widen(toX(item.start), toX(item.end)), widen(top, lower)];
      return { x, y, width, height };
    };
    const createText = (x, y, text, anchor = 'middle') => createSvgElement('text', { x, y, 'text-anchor': anchor }, text);

    const elements = [this.tooltip];
    for (const [name, { top, width }] of lanes) {
      elements.push(
        createSvgElement('rect', { class: 'lane', x: MAP.left, y: top, width: this.plotWidth, height: laneHeight }),
        createText(MAP.left - 8, top + 10, '0', 'end'),
        createText(MAP.left - 8, top + laneHeight / 2 + 4, units.across, 'end'),
        createText(MAP.left - 8, top + laneHeight, width ? formatNumber(width) : '', 'end'),
        createText(MAP.left, top - 6, lanes.size > 1 || name !== 'main' ? `Camera ${name}` : '', 'start'),
      );
    }
    const magnitude = 10 ** Math.floor(Math.log10((end - start) / 8));
    const step = magnitude * [1, 2, 5, 10].find((multiple) => (end - start) / (multiple * magnitude) <= 10);
    for (let index = Math.ceil(start / step); index * step <= end; index++) {
      const x = toX(index * step);
      for (const { top } of lanes.values()) elements.push(createSvgElement('path', { class: 'grid', d: `M${x} ${top}v${laneHeight}` }));
      const text = formatNumber(index * step, Math.max(-Math.floor(Math.log10(step)), 0));
      elements.push(createText(x, bottom + 22, text, x > MAP.width - 30 ? 'end' : 'middle'));
    }
    elements.push(createText(MAP.left + this.plotWidth / 2, bottom + 38, `Along the strip, ${units.along}`));
    for (const item of violations.filter(isInRange)) {
      elements.push(createSvgElement('rect', { class: 'violation', ...getBox(item, bottom + 5, bottom + 5), fill: STATUS_COLOURS[item.verdict] }));
    }

    const place = (item) => {
      const { top, width } = lanes.get(item.camera);
      const toY = (position) => top + clamp(position / (width || 1), 0, 1) * laneHeight;
      return { item, box: 'left' in item ? getBox(item, toY(item.left), toY(item.right)) : getBox(item, top, top + laneHeight) };
    };
    this.drawn = [...marks, ...gaps].filter((item) => isInRange(item) && lanes.has(item.camera)).map(place);
    // Violations lie on top, and small marks on large ones. Coinciding marks are drawn once.
    const getRank = ({ item, box }) => (item.colour ? 1e6 * (1 + Boolean(item.isViolation)) : 0) - box.width * box.height;
    const sorted = this.drawn.toSorted((a, b) => getRank(a) - getRank(b));
    for (const { item, box } of new Map(sorted.map((mark) => [Object.values(mark.box).join(), mark])).values()) {
      const className = item.colour ? `mark${item.isViolation ? ' outlined' : ''}` : 'gap';
      elements.push(createSvgElement('rect', { class: className, ...box, fill: item.colour ?? 'url(#stripes)' }));
    }
    this.svg.setAttribute('viewBox', `0 0 ${MAP.width} ${bottom + MAP.axisHeight + 4}`);
    this.svg.replaceChildren(this.svg.querySelector('defs'), ...elements);
  }
}
