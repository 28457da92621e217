// HTTP requests to the daemon, and polling.

const REQUEST_TIMEOUT_MS = 10_000;

/** The daemon, or a proxy, answered with an error status. Any other rejection of a request means no answer. */
export class HttpError extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

let loginError = null; // after a 401 nothing more is sent, since polling with a wrong password causes a lockout

export function buildUrl(path, query = {}) {
  const url = new URL(`api/${path}?${new URLSearchParams(query)}`, location.href);
  url.username = url.password = ""; // fetch rejects a URL with credentials, which a bookmark may hold
  return url.href;
}

export async function sendRequest(path, query, options = {}) {
  if (loginError) throw loginError;
  const response = await fetch(buildUrl(path, query), { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...options });
  if (response.ok) return response;
  const isPlainText = response.headers.get("Content-Type")?.startsWith("text/plain"); // a proxy sends HTML
  const error = new HttpError(response.status, isPlainText ? await response.text() : `HTTP ${response.status}.`);
  if (response.status === 401) loginError = error;
  throw error;
}

export const getJson = async (path, query) => (await sendRequest(path, query)).json();

export async function postJson(path, query, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await sendRequest(path, query, options)).json();
}

/** Runs `task` repeatedly, never concurrently, and not while the tab is hidden. Returns a function to run it now. */
export function startPolling(task, getIntervalMs) {
  let endSleep = () => {};
  let runAgain = false;
  const runNow = () => {
    runAgain = true;
    endSleep();
  };
  document.addEventListener("visibilitychange", runNow);
  (async () => {
    for (;;) {
      runAgain = false;
      const startTime = performance.now();
      if (!document.hidden) await task();
      if (runAgain) continue;
      await new Promise((resolve) => {
        endSleep = resolve;
        if (!document.hidden) setTimeout(resolve, getIntervalMs() - (performance.now() - startTime));
      });
    }
  })();
  return runNow;
}
