// Sends GraphiQL's queries and mutations by POST, and its subscriptions over a WebSocket.

import { CloseCode, createClient, createTransport } from "./vendor/graphiql.js";

/**
 * Returns the error to display for `error`. A socket's events have no message of their own.
 * @param {unknown} error
 */
function describeSocketError(error) {
  if (!(error instanceof Event)) return error;
  return {
    message:
      error instanceof CloseEvent && error.code === CloseCode.Forbidden
        ? "You are not signed in. Sign in to the console, or set Authorization to `Bearer KEY` in the Headers pane."
        : "The WebSocket connection to the server failed or was closed. Run the subscription again.",
  };
}

/**
 * Creates a client that authenticates with `headers`, or else the cookie, and never retries.
 * @param {string} url
 * @param {Record<string, string>} [headers]
 * @returns {import("@graphiql/toolkit").SubscriptionClient}
 */
function createSubscriptionClient(url, headers) {
  return {
    iterate(request) {
      const client = createClient({ url, connectionParams: { headers }, retryAttempts: 0 });
      /** @type {AsyncIterableIterator<any>} */
      const results = client.iterate(request);
      const next = results.next.bind(results);
      results.next = () => next().catch((error) => Promise.reject(describeSocketError(error)));
      return results;
    },
  };
}

/**
 * @param {string} url
 * @returns {import("@graphiql/toolkit").Transport}
 */
export function createServerTransport(url) {
  return {
    url,
    method: "POST",
    supportedMethods: ["POST"],
    // `createTransport` passes no headers to its subscription client, so each request gets its own.
    send: (request) =>
      createTransport({
        url,
        supportedMethods: ["POST"],
        enableIncrementalDelivery: false,
        subscriptionClient: createSubscriptionClient(url.replace(/^http/, "ws"), request.headers),
      }).send(request),
  };
}
