const POLL_INTERVAL = 2000;
const { suffixes } = JSON.parse(getElement('settings').textContent);
const [slider, modelThresholdsCheckbox] = ['threshold', 'use-model-thresholds'].map(getElement);
const images = new Set(); // each has `response` or `error`, or is waiting
let model = null;
let isUploading = false;

const formatCount = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
const isWaiting = (image) => !(image.response || image.error);

/** Adopt the server's model. The results of another model are discarded and requested again. */
function setModel(current) {
  if (model?.fingerprint === current.fingerprint) return;
  if (model) {
    const textContent = `The service restarted with another model or other settings: ${current.name}. Every image below is inspected again.`;
    Object.assign(getElement('notice'), { textContent, hidden: false });
  }
  model = current;
  showFacts(getElement('model'), {
    Model: `${model.name} (${model.description})`,
    Thresholds: createThresholdKeys(model.classes, model.thresholds),
  });
  images.forEach(resetImage);
}

function resetImage(image) {
  if (image.url) URL.revokeObjectURL(image.url);
  image.response = image.error = image.url = null;
  showImage(image);
}

function getVisibleDetections({ response }) {
  const getThreshold = (label) => (modelThresholdsCheckbox.checked ? model.thresholds[label] : slider.valueAsNumber);
  return response.detections.filter(({ score, label }) => score >= getThreshold(label));
}

function createDetectionTable(figure, detections) {
  const createRow = (tag, cells) => createElement('tr', {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  const rows = detections.map(({ label, score, box: [left, top, right, bottom] }) => {
    const [position, size] = [[left, top], [right - left, bottom - top]].map((pair) => pair.map(Math.round));
    const row = createRow('td', [createClassKey(label, model.classes.indexOf(label)), score.toFixed(2), position.join(', '), size.join('×')]);
    const onclick = () => {
      const margin = Math.max(...size, 100) / 2;
      openFigure(figure);
      viewer.fit([left - margin, top - margin, size[0] + 2 * margin, size[1] + 2 * margin]);
    };
    return Object.assign(row, { tabIndex: 0, onclick, onkeyup: (event) => event.key === 'Enter' && onclick() });
  });
  return createElement('div', { className: 'scroll' }, createElement('table', {}, createRow('th', ['Class', 'Score', 'x, y', 'Size']), ...rows));
}

function showImage(image) {
  const { figure, source, response } = image;
  const caption = createElement('figcaption');
  const createButton = (name, action) => createElement('button', { name, className: 'screen', onclick: () => { action(); uploadImages(); } }, name);
  const removeButton = createButton('Remove', () => { resetImage(image); images.delete(image); figure.remove(); });
  figure.replaceChildren(caption);
  if (image.error) {
    const message = createElement('span', { className: 'error' }, `${source} was not inspected. ${image.error}`);
    return caption.append(message, ' ', createButton('Retry', () => resetImage(image)), ' ', removeButton);
  }
  if (!response) return caption.append(`${source}: waiting `, removeButton);
  const detections = getVisibleDetections(image);
  const svg = createFigureImage(image.url, response.width, response.height);
  for (const { label, score, box: [x, y, right, bottom] } of detections.toReversed()) {
    const attributes = { class: 'box', 'data-layer': 'Detections', x, y, width: right - x, height: bottom - y, stroke: getColour(model.classes.indexOf(label)) };
    svg.append(createSvgElement('rect', attributes, createSvgElement('title', {}, `${label} ${score.toFixed(2)}`)));
  }
  figure.style.setProperty('--aspect-ratio', Math.min(response.width / response.height, 8));
  figure.classList.toggle('wide', response.width > 1.8 * response.height);
  figure.prepend(svg);
  const scale = response.image_width < response.width ? `, downscaled to ${response.image_width} px wide` : '';
  const size = createElement('span', { className: 'muted' }, ` ${response.width}×${response.height} px${scale} `);
  caption.append(createElement('b', {}, `${source}: ${formatCount(detections.length, 'defect')}`), size, removeButton);
  if (detections.length) caption.append(createDetectionTable(figure, detections));
}

function showSummary() {
  const counts = [...images].filter((image) => image.response).map((image) => getVisibleDetections(image).length);
  const waitingCount = [...images].filter(isWaiting).length;
  const failedCount = images.size - counts.length - waitingCount;
  getElement('summary').textContent = [
    counts.length && `${formatCount(counts.reduce((a, b) => a + b), 'defect')} in ${counts.filter(Boolean).length} of ${formatCount(counts.length, 'inspected image')}.`,
    failedCount && `${formatCount(failedCount, 'file')} not inspected.`,
    waitingCount && `${waitingCount} waiting.`,
  ].filter(Boolean).join(' ');
  getElement('download').disabled = waitingCount > 0 || !images.size;
}

async function uploadImage(image) {
  // A server that closes the connection on a large body would look like a stopped one.
  if (image.file.size > model.limits.max_bytes) throw new Error(`It is over the limit of ${model.limits.max_bytes.toLocaleString('en')} bytes.`);
  const body = await image.file.arrayBuffer().catch(() => {
    throw new Error('The file was changed or removed. Add it again.');
  });
  const { model: current, image: png, ...response } = await sendRequest('preview', { method: 'POST', body });
  setModel(current);
  const bytes = Uint8Array.from(atob(png), (character) => character.charCodeAt(0));
  if (images.has(image)) Object.assign(image, { response, url: URL.createObjectURL(new Blob([bytes], { type: 'image/png' })) });
}

/** Send the waiting images one at a time, so that a large drop is not rejected. */
async function uploadImages() {
  showSummary();
  if (isUploading || !model) return;
  isUploading = true;
  for (let image; (image = images.values().find(isWaiting)); ) {
    try {
      await uploadImage(image);
    } catch (error) {
      if (error instanceof ConnectionError || error.status === 503) break; // until the next poll
      image.error = error.message;
    }
    showImage(image);
    showSummary();
  }
  isUploading = false;
}

function addFile(file, source = file.name) {
  const image = { file, source, figure: getElement('results').appendChild(createElement('figure')) };
  images.add(image);
  showImage(image);
}

/** Add the images in a dropped directory, and return their count. */
async function addDirectory(directory) {
  const [reader, entries] = [directory.createReader(), []];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) entries.push(...batch);
  let count = 0;
  for (const entry of entries.sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }))) {
    if (entry.name.startsWith('.')) continue;
    if (entry.isDirectory) count += await addDirectory(entry);
    else if (suffixes.some((suffix) => entry.name.toLowerCase().endsWith(suffix))) {
      addFile(await new Promise((resolve, reject) => entry.file(resolve, reject)), entry.fullPath.slice(1));
      count++;
    }
  }
  return count;
}

function showThreshold() {
  getElement('threshold-value').value = modelThresholdsCheckbox.checked ? '(off)' : slider.valueAsNumber.toFixed(2);
  images.forEach(showImage);
  showSummary();
}

getElement('files').onchange = ({ target }) => {
  for (const file of target.files) addFile(file);
  target.value = '';
  uploadImages();
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = async (event) => {
  event.preventDefault();
  // The items are valid only until the first await.
  const items = [...event.dataTransfer.items].map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  for (const [entry, file] of items) {
    if (entry?.isDirectory) {
      const problem = await addDirectory(entry).then((count) => !count && 'has no images', () => 'could not be read in full');
      if (problem) Object.assign(getElement('notice'), { textContent: `${entry.name} ${problem}.`, hidden: false });
    } else if (file) addFile(file);
  }
  uploadImages();
};
modelThresholdsCheckbox.onchange = showThreshold;
slider.oninput = () => {
  modelThresholdsCheckbox.checked = false;
  showThreshold();
};
getElement('download').onclick = () => {
  const lines = [...images].map((image) => {
    const outcome = image.error ? { error: image.error } : { detections: getVisibleDetections(image) };
    return `${JSON.stringify({ source: image.source, ...outcome })}\n`;
  });
  createElement('a', { href: URL.createObjectURL(new Blob(lines)), download: 'detections.jsonl' }).click();
};
addEventListener('pageshow', showThreshold);
startPolling(async () => {
  setModel(await sendRequest('model'));
  uploadImages();
}, POLL_INTERVAL);
