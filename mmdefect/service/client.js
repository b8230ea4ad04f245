// Requests to the server, with the token and the connection's state. See connection.html.
const RESPONSE_TIMEOUT = 10_000; // milliseconds, for requests without a body
let token = sessionStorage.getItem('token') ?? '';

/** The server is unreachable or rejects the token, so the request can be repeated later. */
class ConnectionError extends Error {}

function showConnectionError(message) {
  Object.assign(getElement('connection'), { textContent: message, hidden: false });
  return new ConnectionError(message);
}

/** Return the response's body, read by its method `format`. */
async function sendRequest(path, options = {}, format = 'json') {
  // `fetch` throws for a header that is not Latin-1. Tokens are ASCII, so such a token is wrong.
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^ -~]/g, '?')}` } : {};
  const signal = options.body ? undefined : AbortSignal.timeout(RESPONSE_TIMEOUT);
  let response, body;
  try {
    response = await fetch(path, { ...options, headers, signal, cache: 'no-store' });
    body = await response[response.ok ? format : 'text']();
  } catch {
    throw showConnectionError('The server does not respond: it has stopped, or the network is down. This page keeps trying.');
  }
  getElement('login').hidden = response.status !== 401;
  if (response.status === 401) {
    throw showConnectionError(token ? 'That token is wrong. Enter the value of MMDEFECT_TOKEN on the server.' : 'Enter the value of MMDEFECT_TOKEN on the server.');
  }
  if (response.ok) {
    getElement('connection').hidden = true;
    return body;
  }
  const isJson = response.headers.get('Content-Type')?.includes('json');
  throw Object.assign(new Error(isJson ? JSON.parse(body).detail : `The server responded with status ${response.status}.`), { status: response.status });
}

/** Call `update` now, `interval` milliseconds after each call ends, and after a login. */
function startPolling(update, interval) {
  let wake;
  getElement('login').onsubmit = (event) => {
    event.preventDefault();
    token = getElement('token').value.trim();
    sessionStorage.setItem('token', token);
    wake?.();
  };
  (async () => {
    for (;;) {
      await update().catch((error) => error instanceof ConnectionError || showConnectionError(error.message));
      await new Promise((resolve) => setTimeout((wake = resolve), interval));
    }
  })();
}

const { palette } = JSON.parse(getElement('settings').textContent);
const getColour = (label) => palette[label % palette.length];

function createClassKey(name, label) {
  return createElement('span', { className: 'class-name' }, createElement('span', { className: 'key', style: `background: ${getColour(label)}` }), `\u00a0${name}`);
}

function createThresholdKeys(classes, thresholds) {
  return classes.flatMap((name, label) => [createClassKey(`${name} ${Number(thresholds[name].toFixed(3))}`, label), ' \u2002']);
}

function showFacts(list, facts) {
  list.replaceChildren(...Object.entries(facts).flatMap(([term, value]) => [createElement('dt', {}, term), createElement('dd', {}, ...[value].flat())]));
}

/** Return the `svg` of a figure, as macros.html renders it. */
function createFigureImage(href, width, height) {
  const viewBox = `0 0 ${width} ${height}`;
  const image = createSvgElement('image', { href, width, height, preserveAspectRatio: 'none' });
  return createSvgElement('svg', { viewBox, 'data-extent': viewBox, tabindex: 0, role: 'button', 'aria-label': 'Open in the viewer' }, image);
}
