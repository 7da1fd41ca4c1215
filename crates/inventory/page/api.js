// Calls the inventory's API. The watch is read with fetch, because EventSource cannot send a token.

/** The connection counts as lost after this long without data. The server sends a keep-alive every 5 s. */
const SILENCE_MS = 15_000;
const RETRY_MS = 2000;

/** An error reply from the API, as opposed to a network failure. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const useToken = (token) => sessionStorage.setItem("token", token.replace(/[^\x21-\x7e]/g, ""));

async function send(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/v1/${path}`, { ...options, headers: token ? { authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.message ?? `HTTP status ${response.status}`);
}

export const call = async (path, options) => (await send(path, options)).json();

export const explain = (error) => (error instanceof ApiError ? error.message : "The inventory cannot be reached.");

async function readEvents(selector, signal, handlers) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), SILENCE_MS);
  try {
    const query = new URLSearchParams({ selector });
    const response = await send(`watch?${query}`, { signal: AbortSignal.any([signal, silence.signal]) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    let event = "";
    for (let chunk; !(chunk = await reader.read()).done && !signal.aborted; ) {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE_MS);
      const lines = chunk.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) {
        if (line.startsWith("event: ")) event = line.slice("event: ".length);
        if (line.startsWith("data: ")) handlers[event]?.(JSON.parse(line.slice("data: ".length)));
      }
    }
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}

/**
 * Watches the nodes, and calls the handler that has each event's name. If the stream fails, it calls `handlers.lost`
 * and reconnects, unless the user must first correct the filter or the token.
 */
export async function watch(selector, signal, handlers) {
  while (!signal.aborted) {
    const error = await readEvents(selector, signal, handlers).catch((error) => error);
    if (signal.aborted) return;
    handlers.lost(error);
    if ([400, 401, 403].includes(error?.status)) return;
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}
