// A graphql-transport-ws client. All subscriptions share one WebSocket, because one HTTP stream per
// subscription would exhaust the browser's six connections per host after a few tabs.

import { ApiError } from "./client.js";

const INITIAL_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 10_000;

/**
 * @typedef {object} Listener
 * @property {(data: any) => void} next
 * @property {(error: ApiError) => void} error
 * @property {AbortSignal} signal Ends the subscription.
 */

/** @type {Map<string, Listener & {payload: object}>} */
const subscriptions = new Map();
/** @type {WebSocket | undefined} */
let socket;
let isAcknowledged = false;
let retryDelayMs = INITIAL_RETRY_DELAY_MS;
let lastId = 0;

/**
 * Subscribes to `query` until `listener.signal` aborts. After a reconnection the subscription is
 * restarted, and the server sends the current state first.
 * @param {string} query
 * @param {object} variables
 * @param {Listener} listener
 */
export function startSubscription(query, variables, listener) {
  if (listener.signal.aborted) return;
  const id = String(++lastId);
  const payload = { query, variables };
  subscriptions.set(id, { ...listener, payload });
  listener.signal.addEventListener("abort", () => {
    if (subscriptions.delete(id) && isAcknowledged) sendFrame({ type: "complete", id });
  });
  if (isAcknowledged) sendFrame({ type: "subscribe", id, payload });
  else if (!socket) openSocket();
}

function openSocket() {
  socket = new WebSocket(
    `${location.origin.replace("http", "ws")}/graphql`,
    "graphql-transport-ws",
  );
  socket.onopen = () => sendFrame({ type: "connection_init" });
  socket.onmessage = (event) => handleFrame(JSON.parse(event.data));
  socket.onclose = () => {
    isAcknowledged = false;
    dispatchEvent(new Event("disconnected"));
    setTimeout(openSocket, retryDelayMs);
    retryDelayMs = Math.min(retryDelayMs * 2, MAX_RETRY_DELAY_MS);
  };
}

/** @param {object} frame */
function sendFrame(frame) {
  socket?.send(JSON.stringify(frame));
}

/** @param {{type: string, id: string, payload: any}} frame */
function handleFrame({ type, id, payload }) {
  const listener = subscriptions.get(id);
  switch (type) {
    case "connection_ack":
      isAcknowledged = true;
      retryDelayMs = INITIAL_RETRY_DELAY_MS;
      dispatchEvent(new Event("connected"));
      for (const [id, { payload }] of subscriptions) sendFrame({ type: "subscribe", id, payload });
      break;
    case "ping":
      sendFrame({ type: "pong" });
      break;
    case "next":
      if (payload.errors?.length) handleError(id, payload.errors[0]);
      else listener?.next(payload.data);
      break;
    case "error":
      handleError(id, payload[0]);
      break;
    case "complete":
      subscriptions.delete(id);
  }
}

/**
 * @param {string} id
 * @param {ConstructorParameters<typeof ApiError>[0]} graphqlError
 */
function handleError(id, graphqlError) {
  const error = new ApiError(graphqlError);
  if (error.code === "UNAVAILABLE" || error.code === "UNAUTHENTICATED") {
    // Reconnecting restores every subscription after a database outage, and sends the current
    // cookie if a sign-in in another tab replaced this socket's session.
    if (socket) socket.onmessage = null;
    socket?.close();
    return;
  }
  subscriptions.get(id)?.error(error);
  subscriptions.delete(id);
}
