const POLL_INTERVAL = 1000;
const COIL_PAGE_SIZE = 15;
const CAMERA_STATUS = { running: 'pass', behind: 'review', silent: 'reject', fault: 'reject' };
const cameraViews = new Map();
const coilPages = []; // the `before` of each page of older coils, down to the one shown
const shownValues = new Map();
let line = null; // the response of /state
let selectedCoil = null; // null follows the latest coil
let mapped = null; // the coil on the map, with its events so far
let pendingUpdate = Promise.resolve();

const coilMap = new CoilMap(getElement('map'), (marks) => {
  getElement('selection').textContent = marks.slice(0, 20).map(({ text }) => text).join('\n');
});
const formatLength = (value) => `${formatNumber(value, line.units.along === 'm' ? 2 : 0)} ${line.units.along}`;
const formatTime = (time) => new Date(time).toLocaleString('sv'); // year first, 24 hours
const createTag = (text, status = text) => createElement('span', { className: `tag ${status}` }, text);

/** Call `show` only if `value` has changed, so that an update does not disturb a click or a selection. */
function showIfChanged(key, value, show) {
  const text = JSON.stringify(value);
  if (shownValues.get(key) !== text) show();
  shownValues.set(key, text);
}

function showRows(id, items, getCells) {
  const body = getElement(id);
  const headers = body.parentElement.tHead.rows[0].cells;
  const createCell = (cell, index) => createElement('td', { className: headers[index].className }, ...[cell].flat());
  const rows = items.map((item) => createElement('tr', {}, ...getCells(item).map(createCell)));
  body.replaceChildren(...(rows.length ? rows : [createElement('tr', {}, createElement('td', { className: 'muted' }, 'None'))]));
}

function showAnswer(alarms, latestCoil) {
  const { coil, cameras, outputs } = line;
  const verdictAlarms = alarms.filter((alarm) => alarm.verdict && alarm.coil_number === coil?.number);
  const worstAlarm = verdictAlarms.find(({ verdict }) => verdict === 'reject') ?? verdictAlarms[0];
  const problems = [
    ...cameras.filter(({ state }) => !['running', 'idle'].includes(state)).map((camera) => `Camera ${camera.name}: ${describeCamera(camera)}.`),
    ...outputs.filter(({ error }) => error).map(({ name, queued, error }) => `Output ${name}: ${error} (${formatNumber(queued)} events queued).`),
  ];
  const lines = [worstAlarm?.reason, ...problems].filter(Boolean);
  if (coil) lines.unshift(`${formatLength(Math.max(...cameras.map(({ length }) => length)))} since ${formatTime(coil.started)}.`);
  else if (latestCoil) lines.unshift(`Coil ${latestCoil.coil}: ${latestCoil.verdict ?? 'still being inspected'}.`);
  // A running coil has not passed yet, so it is never green.
  const status = worstAlarm?.verdict ?? (problems.length ? 'review' : '');
  document.title = coil ? `Coil ${coil.coil}: ${worstAlarm?.verdict.toUpperCase() ?? 'running'}` : 'No coil is running';
  getElement('answer').className = `answer ${status}`;
  getElement('answer').replaceChildren(createElement('h1', {}, document.title), ...lines.map((text) => createElement('p', {}, text)));
}

function describeCamera({ state, reason, delay_seconds: delay }) {
  return reason ?? (state === 'behind' ? `${formatNumber(delay)} s behind` : state);
}

async function showCamera(camera) {
  const { name, state, frame } = camera;
  if (!cameraViews.has(name)) cameraViews.set(name, { figure: getElement('cameras').appendChild(createElement('figure', {}, createElement('figcaption'))) });
  const view = cameraViews.get(name);
  const detail = describeCamera(camera) === state ? '' : ` ${describeCamera(camera)}`;
  view.figure.lastChild.replaceChildren(createElement('b', {}, `${name} `), createTag(state, CAMERA_STATUS[state] ?? ''), ` ${formatLength(camera.length)}${detail}`);
  if (frame === view.frame || document.hidden) return;
  const blob = await sendRequest(`cameras/${encodeURIComponent(name)}/frame.jpg`, {}, 'blob').catch((error) => {
    if (error.status !== 404) throw error;
  });
  const image = blob && Object.assign(new Image(), { src: URL.createObjectURL(blob) });
  await image?.decode();
  view.figure.querySelector('svg')?.remove();
  if (image) view.figure.prepend(createFigureImage(image.src, image.width, image.height));
  if (view.url) URL.revokeObjectURL(view.url);
  Object.assign(view, { frame, url: image?.src });
}

async function showMap(coil) {
  // A coil's end may rewrite its events, so they are then read again.
  const key = coil && `${coil.number} ${coil.started} ${coil.verdict}`;
  if (mapped?.key !== key || !mapped) {
    if (mapped?.number !== coil?.number) [coilMap.range, getElement('selection').textContent] = [null, ''];
    mapped = { key, number: coil?.number, offset: 0, events: new Map() };
  }
  while (coil) {
    const { events, offset } = await sendRequest(`coils/${coil.number}/events?offset=${mapped.offset}`);
    if (!events.length) break;
    for (const event of events) mapped.events.set(event.id, event);
    mapped.offset = offset;
  }
  const cameras = coil?.summary ? Object.entries(coil.summary.cameras).map(([name, camera]) => ({ name, ...camera })) : line.cameras;
  const lanes = cameras.map(({ name, width, length }) => ({ name, width, length }));
  showIfChanged('map', [key, mapped.offset, lanes, Boolean(selectedCoil)], () => {
    const { defect: defects = [], uninspected = [] } = Object.groupBy(mapped.events.values(), ({ event }) => event);
    const describe = (what, { camera, start, end, frame }) => `${what}: ${formatLength(start)} to ${formatLength(end)}, camera ${camera}, ${frame}`;
    const getLabel = (name) => Math.max(line.classes.indexOf(name), 0);
    coilMap.setCoil({
      units: coil?.summary?.units ?? line.units,
      cameras: lanes,
      length: [...defects, ...uninspected].reduce((length, { end }) => Math.max(length, end), Math.max(...lanes.map(({ length }) => length))),
      marks: defects.map((x) => ({ ...x, colour: getColour(getLabel(x.label)), text: describe(`${x.label} ${x.score.toFixed(2)}`, x) })),
      gaps: uninspected.map((x) => ({ ...x, text: describe(`Not inspected (${x.reason})`, x) })),
      violations: [],
    });
    const byClass = [...Map.groupBy(defects, ({ label }) => label)];
    getElement('legend').replaceChildren(...byClass.flatMap(([name, { length }]) => [createClassKey(`${name} ${formatNumber(length)}`, getLabel(name)), ' \u2002']));
    getElement('map-title').textContent = coil ? `Map of coil ${coil.coil}` : 'Map';
    getElement('follow').hidden = !selectedCoil;
  });
}

function createReportLink(coil) {
  const href = `coils/${coil.number}/report.html`;
  const downloadReport = async (event) => {
    event.preventDefault();
    createElement('a', { href: URL.createObjectURL(await sendRequest(href, {}, 'blob')), download: `${coil.coil}.html` }).click();
  };
  // A link cannot send the token.
  return createElement('a', { href, target: '_blank', onclick: token ? downloadReport : null }, 'Report');
}

function getCoilCells(coil) {
  const { summary } = coil;
  const mapButton = createElement('button', { onclick: () => selectCoil(coil) }, 'Map');
  return [
    formatTime(coil.started),
    coil.coil,
    summary ? createTag(coil.verdict) : coil.ended ? 'finishing' : 'running',
    summary ? `${formatNumber(summary.length, summary.units.along === 'm' ? 2 : 0)} ${summary.units.along}` : '',
    summary ? formatNumber(Object.values(summary.counts).reduce((a, b) => a + b, 0)) : '',
    [coil.has_report ? createReportLink(coil) : '', ' ', mapButton],
  ];
}

async function updatePage() {
  const before = coilPages.length ? `&before=${coilPages.at(-1)}` : '';
  const paths = ['state', 'alarms', `coils?limit=${COIL_PAGE_SIZE + 1}${before}`, 'coils?limit=1'];
  const [state, alarms, coils, [latestCoil]] = await Promise.all(paths.map((path) => sendRequest(path)));
  line = state;
  document.querySelector('main').hidden = false;
  showAnswer(alarms, latestCoil);
  showIfChanged('alarms', alarms, () => showRows('alarms', alarms, (alarm) => [
    formatTime(alarm.time), alarm.coil ?? '', alarm.camera ?? '', 'start' in alarm ? formatLength(alarm.start) : '',
    [createTag(alarm.verdict ?? 'warning'), ` ${alarm.reason.replace(`${alarm.verdict}: `, '')}`],
  ]));
  showIfChanged('coils', coils, () => showRows('coils', coils.slice(0, COIL_PAGE_SIZE), getCoilCells));
  Object.assign(getElement('older'), { disabled: coils.length <= COIL_PAGE_SIZE, value: coils[COIL_PAGE_SIZE - 1]?.number });
  getElement('newer').disabled = !coilPages.length;
  showIfChanged('model', line.model, () => showFacts(getElement('model'), {
    Model: `${line.model.name} (SHA-256 ${line.model.sha256.slice(0, 12)})`,
    Thresholds: createThresholdKeys(line.classes, line.model.thresholds),
  }));
  for (const [name, { figure }] of cameraViews) {
    if (!line.cameras.some((camera) => camera.name === name) && cameraViews.delete(name)) figure.remove();
  }
  await Promise.all(line.cameras.map(showCamera));
  selectedCoil &&= coils.find(({ number }) => number === selectedCoil.number) ?? selectedCoil;
  await showMap(selectedCoil ?? latestCoil).catch((error) => {
    if (error.status !== 404) throw error;
    selectedCoil = null; // it was deleted
  });
}

/** Update the page once the previous update has ended. */
function scheduleUpdate() {
  const update = pendingUpdate.then(updatePage);
  pendingUpdate = update.catch(() => {}); // polling reports the error
  return update;
}

function selectCoil(coil) {
  selectedCoil = coil;
  scheduleUpdate();
  getElement('map-title').scrollIntoView();
}

getElement('follow').onclick = () => selectCoil(null);
getElement('older').onclick = ({ target }) => {
  coilPages.push(target.value);
  target.disabled = true;
  scheduleUpdate();
};
getElement('newer').onclick = () => {
  coilPages.pop();
  scheduleUpdate();
};
startPolling(scheduleUpdate, POLL_INTERVAL);
