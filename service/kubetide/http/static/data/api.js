// Calls to the REST API, and the user's token. Paths are relative, so the page also works behind a
// path prefix.

import {
  API_SERVER_DOWN,
  NO_ACCESS_CHECK,
  READER_DENIED,
  RELAY,
  SIGNED_OUT,
  WRONG_ADDRESS,
} from "../../page/rules.js";
import { SECOND } from "./format.js";

// The server ends a query after 10 seconds, and sends a heartbeat on an idle stream every 5.
const REQUEST_TIMEOUT = 30 * SECOND;
const SILENCE_TIMEOUT = 20 * SECOND;
// Date headers count whole seconds, and take time to arrive.
const TOLERATED_SKEW = 3 * SECOND;
const RETRYABLE = new Set(["UNAVAILABLE", "RESOURCE_EXHAUSTED", "UNREACHABLE"]);

// The API has no field for some causes, so they are recognised by the phrases of model/phrases.py.
const hasAny = (message, phrases) => phrases.some((phrase) => message.includes(phrase));

/** Whether a failure of `kubetide ui` to call the API server means that the user must sign in. */
export const meansSignedOut = (message = "") => hasAny(message, SIGNED_OUT);

// Servers behind different prefixes of one host must not be sent each other's tokens.
const TOKEN_KEY = `kubetide-token:${location.pathname}`;

let skew = 0;
let onSignedOut = () => {};

/** The user's token. It is kept for this tab only, and sent only in the Authorization header. */
export const token = () => sessionStorage.getItem(TOKEN_KEY);

/** Reloads the page too, so that nothing that was read with the old token stays in memory. */
export function changeToken(text) {
  if (text) sessionStorage.setItem(TOKEN_KEY, text);
  else sessionStorage.removeItem(TOKEN_KEY);
  location.reload();
}

/** Calls the listener with the error whenever any call finds that the token is not accepted. */
export const whenSignedOut = (listener) => (onSignedOut = listener);

/** The server's time, so that "the last hour" is right when this computer's clock is not. */
export const now = () => Date.now() + skew;

/**
 * `status` is the name of a gRPC status. It is UNREACHABLE if no answer came from kubetide,
 * OLD_ADDRESS if the answer came from a later run of `kubetide ui` than served this page, and
 * READER_DENIED if `kubetide ui` may no longer get a token of the release's reader account.
 */
export class ApiError extends Error {
  constructor({ status, message }) {
    super(message);
    this.status = relayStatus(message) ?? status;
    this.isRetryable = RETRYABLE.has(status);
    const cause = causeOf(status, message);
    /** Under `kubetide ui`, the kubeconfig's credentials no longer work. No token can be typed. */
    this.isSignInOver = cause === "signed out";
    /** The API server did not answer kubetide about the user's rights, or `kubetide ui` at all. */
    this.isApiServerDown = cause === "API server down";
  }
}

/** For the two refusals that come from `kubetide ui` itself. Null for any other error. */
function relayStatus(message) {
  if (message === WRONG_ADDRESS) return "OLD_ADDRESS";
  return message.startsWith(READER_DENIED) ? "READER_DENIED" : null;
}

/** Returns "signed out", "API server down", or null for any other cause. */
function causeOf(status, message) {
  if (status === "UNAUTHENTICATED") return RELAY ? "signed out" : null;
  if (status !== "UNAVAILABLE") return null;
  if (hasAny(message, NO_ACCESS_CHECK)) return "API server down";
  if (!RELAY) return null;
  if (meansSignedOut(message)) return "signed out";
  return hasAny(message, API_SERVER_DOWN) ? "API server down" : null;
}

const unreachable = (message) => new ApiError({ status: "UNREACHABLE", message });

/** `parameters` is a list of name and value pairs. */
export const get = (path, parameters, signal) => fetchJson(path, parameters, signal);

/** Yields the `events` of up to `maxPages` pages of a list, and whether each page `isLast`. */
export async function* listPages(parameters, maxPages, signal) {
  const query = new URLSearchParams(parameters);
  for (let pages = 0; pages < maxPages; pages++) {
    const { events = [], nextPageToken } = await get("v1/events", query, signal);
    yield { events, isLast: !nextPageToken };
    if (!nextPageToken) return;
    query.set("page_token", nextPageToken);
  }
}

export const post = (path, body, signal) =>
  fetchJson(path, [], signal, { method: "POST", body: JSON.stringify(body) });

async function fetchJson(path, parameters, signal, options) {
  const limited = AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT)]);
  try {
    const answer = await (await request(path, parameters, limited, options)).json();
    signal.throwIfAborted();
    return answer;
  } catch (error) {
    throw toApiError(error, signal);
  }
}

/** Yields each WatchEventsResponse. EventSource is not used because it can't send a token. */
export async function* watch(parameters, signal) {
  const connection = new AbortController();
  const startWatchdog = () => setTimeout(() => connection.abort(), SILENCE_TIMEOUT);
  let watchdog = startWatchdog();
  try {
    const either = AbortSignal.any([signal, connection.signal]);
    const response = await request("v1/events/watch", parameters, either);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = startWatchdog();
      const messages = (unfinished + read.value).split("\n\n");
      unfinished = messages.pop();
      for (const lines of messages.map((message) => message.split("\n"))) {
        signal.throwIfAborted();
        const data = lines.find((line) => line.startsWith("data:"))?.slice("data:".length);
        if (lines.includes("event: error")) throw new ApiError(JSON.parse(data));
        if (data) yield JSON.parse(data);
      }
    }
    throw unreachable("the stream ended");
  } catch (error) {
    throw toApiError(error, signal);
  } finally {
    clearTimeout(watchdog);
    connection.abort();
  }
}

/** Returns the whole response as a Blob. `onProgress(bytes)` may throw to cancel the download. */
export async function download(path, parameters, signal, onProgress) {
  let [bytes, cancellation] = [0, null];
  const counting = new TransformStream({
    transform(chunk, controller) {
      try {
        onProgress((bytes += chunk.length));
      } catch (error) {
        // Keep the error, since the browser reports any failure of a body as a network error.
        throw (cancellation = error);
      }
      controller.enqueue(chunk);
    },
  });
  try {
    const { body } = await request(path, parameters, signal);
    return await new Response(body.pipeThrough(counting)).blob();
  } catch (error) {
    throw toApiError(cancellation ?? error, signal);
  }
}

async function request(path, parameters, signal, options = {}) {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  const url = `${path}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, { ...options, headers, signal, cache: "no-store" });
  const difference = Date.parse(response.headers.get("Date")) - Date.now();
  skew = Math.abs(difference) > TOLERATED_SKEW ? difference : 0;
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  if (typeof failure?.status === "string" && failure.message) throw new ApiError(failure);
  const message = `the answer was HTTP ${response.status}`;
  throw response.status >= 500
    ? unreachable(message)
    : new ApiError({ status: "UNKNOWN", message });
}

/** The signal's reason if the caller aborted, and otherwise an ApiError. */
function toApiError(error, signal) {
  if (signal.aborted) return signal.reason;
  if (["UNAUTHENTICATED", "READER_DENIED"].includes(error.status)) onSignedOut(error);
  if (error instanceof ApiError) return error;
  if (error instanceof SyntaxError) return unreachable("the answer was not JSON");
  return unreachable(
    error instanceof DOMException ? "no answer came in time" : "the connection failed",
  );
}
