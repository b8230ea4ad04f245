// The image viewer. It opens any `figure > svg`, whose user units are the source image's pixels.
const MAX_SCALE = 40;
const BUTTON_ZOOM = 1.6;
const DRAG_THRESHOLD = 4; // screen pixels

const getElement = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * Report wheel, drag and pinch gestures in screen pixels, relative to `element`.
 * `zoom(factor, x, y)` returns false to leave a wheel event to the page.
 */
function addZoomGestures(element, pan, zoom) {
  const pointers = new Map();
  let dragDistance = 0;
  const getPoint = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    return [clientX - left, clientY - top];
  };
  element.addEventListener('wheel', (event) => {
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    if (zoom(Math.exp(-pixels / 300), ...getPoint(event)) !== false) event.preventDefault();
  }, { passive: false });
  element.addEventListener('pointerdown', (event) => {
    if (event.button === 0) pointers.set(event.pointerId, getPoint(event));
    dragDistance = 0;
  });
  addEventListener('pointermove', (event) => {
    if (!pointers.has(event.pointerId)) return;
    const [[x0, y0], [x, y]] = [pointers.get(event.pointerId), getPoint(event)];
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    pointers.set(event.pointerId, [x, y]);
    dragDistance += Math.hypot(x - x0, y - y0);
    if (!other) return pan(x - x0, y - y0);
    const getDistance = (...point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
    zoom(getDistance(x, y) / getDistance(x0, y0), ...other);
  });
  for (const type of ['pointerup', 'pointercancel']) addEventListener(type, (event) => pointers.delete(event.pointerId));
  // The end of a drag is not a click.
  element.addEventListener('click', (event) => dragDistance > DRAG_THRESHOLD && event.stopPropagation(), true);
}

class Viewer {
  hiddenLayers = new Set();

  constructor() {
    const createButton = (name, text, title, onclick) => createElement('button', { name, title, ariaLabel: title, onclick }, text);
    const buttons = {
      ArrowLeft: createButton('previous', '←', 'Previous image', () => this.show(this.index - 1)),
      ArrowRight: createButton('next', '→', 'Next image', () => this.show(this.index + 1)),
      '-': createButton('zoom-out', '−', 'Zoom out', () => this.zoom(1 / BUTTON_ZOOM)),
      '+': createButton('zoom-in', '+', 'Zoom in', () => this.zoom(BUTTON_ZOOM)),
      0: createButton('fit', 'Fit', 'Show the whole image', () => this.fit(this.extent)),
    };
    const { ArrowLeft: previous, ArrowRight: next } = buttons;
    Object.assign(this, {
      previous, next, counter: createElement('span'), layers: createElement('span'),
      stage: createElement('div', { className: 'stage', ondblclick: () => this.zoom(2) }), caption: createElement('p'),
    });
    const close = createButton('close', 'Close', 'Close', () => this.dialog.close());
    close.autofocus = true;
    const controls = [previous, this.counter, next, buttons['-'], buttons['+'], buttons[0], this.layers, close];
    this.dialog = createElement('dialog', { id: 'viewer' }, createElement('div', { className: 'controls' }, ...controls), this.stage, this.caption);
    document.body.append(this.dialog);
    addEventListener('keydown', (event) => {
      if (this.dialog.open && !(event.ctrlKey || event.metaKey || event.altKey)) buttons[event.key]?.click();
    });
    addEventListener('resize', () => this.dialog.open && this.draw());
    addZoomGestures(this.stage, (dx, dy) => this.pan(dx, dy), (...gesture) => this.zoom(...gesture));
  }

  /** Show `figure`. The arrows step through `figures`. */
  open(figure, figures) {
    this.figures = figures;
    if (!this.dialog.open) this.dialog.showModal();
    this.show(figures.indexOf(figure));
  }

  show(index) {
    const figure = this.figures[index];
    const source = figure.querySelector('svg');
    this.index = index;
    this.counter.textContent = `${index + 1} of ${this.figures.length}`;
    [this.previous.disabled, this.next.disabled] = [index === 0, index === this.figures.length - 1];
    this.caption.replaceChildren(...figure.querySelector('figcaption').cloneNode(true).childNodes);
    this.svg = createSvgElement('svg', {}, ...source.cloneNode(true).childNodes);
    this.svg.querySelector('[id]')?.removeAttribute('id');
    this.stage.replaceChildren(this.svg);
    const boxesByLayer = Map.groupBy(this.svg.querySelectorAll('.box'), (box) => box.dataset.layer);
    this.layers.replaceChildren(...[...boxesByLayer].map(([name, boxes]) => this.addLayer(name, boxes)));
    const parseBox = (text) => text.split(' ').map(Number);
    this.extent = parseBox(source.dataset.extent);
    this.fit(parseBox(source.getAttribute('viewBox')));
  }

  /** Group `boxes` with their captions, and return the checkbox that hides them. */
  addLayer(name, boxes) {
    const group = this.svg.appendChild(createSvgElement('g'));
    const isLabel = name === 'Labels'; // captioned at the bottom, clear of a matching detection's caption
    for (const box of boxes) {
      const [x, y, height] = ['x', 'y', 'height'].map((key) => Number(box.getAttribute(key)));
      const style = `fill: ${box.getAttribute('stroke')}; transform: translate(${x}px, ${isLabel ? y + height : y}px) scale(var(--pixel))`;
      group.append(box, createSvgElement('text', { style, y: isLabel ? 16 : -6 }, box.textContent));
    }
    const checkbox = createElement('input', { type: 'checkbox', name, checked: !this.hiddenLayers.has(name) });
    checkbox.onchange = () => {
      this.hiddenLayers[checkbox.checked ? 'delete' : 'add'](name);
      group.toggleAttribute('hidden', !checkbox.checked);
    };
    checkbox.onchange();
    return createElement('label', {}, checkbox, ` ${name}${isLabel ? ' (dashed)' : ''}`);
  }

  getFitScale([, , width, height]) {
    const margin = 48; // for captions at the image's edges
    return Math.min((this.stage.clientWidth - margin) / width, (this.stage.clientHeight - margin) / height, MAX_SCALE);
  }

  fit(box) {
    [this.x, this.y, this.scale] = [box[0] + box[2] / 2, box[1] + box[3] / 2, this.getFitScale(box)];
    this.draw();
  }

  pan(dx, dy) {
    this.x -= dx / this.scale;
    this.y -= dy / this.scale;
    this.draw();
  }

  zoom(factor, x = this.stage.clientWidth / 2, y = this.stage.clientHeight / 2) {
    const scale = clamp(this.scale * factor, this.getFitScale(this.extent), MAX_SCALE);
    const shift = 1 / this.scale - 1 / scale;
    this.x += (x - this.stage.clientWidth / 2) * shift;
    this.y += (y - this.stage.clientHeight / 2) * shift;
    this.scale = scale;
    this.draw();
  }

  draw() {
    const [left, top, width, height] = this.extent;
    [this.x, this.y] = [clamp(this.x, left, left + width), clamp(this.y, top, top + height)];
    const [viewWidth, viewHeight] = [this.stage.clientWidth / this.scale, this.stage.clientHeight / this.scale];
    this.svg.setAttribute('viewBox', [this.x - viewWidth / 2, this.y - viewHeight / 2, viewWidth, viewHeight].join(' '));
    this.svg.style.setProperty('--pixel', 1 / this.scale);
    this.svg.style.imageRendering = this.scale > 6 ? 'pixelated' : '';
  }
}

const viewer = new Viewer();

/** Open a figure, with the other figures that pass its gallery's filters. */
function openFigure(figure) {
  const siblings = (figure.closest('.figures') ?? figure.parentElement).querySelectorAll('figure:has(> svg)');
  viewer.open(figure, [...siblings].filter((other) => other === figure || !other.classList.contains('filtered')));
}

document.addEventListener('click', ({ target }) => {
  if (target.closest('figure > svg')) openFigure(target.closest('figure'));
});
document.addEventListener('keydown', (event) => {
  if (!(['Enter', ' '].includes(event.key) && event.target.matches('figure > svg'))) return;
  event.preventDefault();
  openFigure(event.target.parentElement);
});
