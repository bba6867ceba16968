// Runs real GraphQL clients against a running server, and prints each client's results as JSON.

import { createHash } from "node:crypto";
import { ApolloClient, gql, HttpLink, InMemoryCache } from "@apollo/client";
import { PersistedQueryLink } from "@apollo/client/link/persisted-queries";
import { cacheExchange, Client, fetchExchange } from "@urql/core";
import { auditServer } from "graphql-http";

const url = `${process.env.THREADFOLD_URL}/graphql`;
const headers = { Authorization: `Bearer ${process.env.THREADFOLD_KEY}` };

const CREATE = `mutation { createConversation(input: { title: "Olá" }) { id } }`;
const READ = `query Read($id: ID!) { conversation(id: $id) { title } }`;
const DELETE = `mutation ($id: ID!) { deleteConversation(id: $id) }`;
const WATCH = `subscription ($id: ID!) { conversationChanged(id: $id) { kind } }`;
const INVALID = `{ nothing }`;

/** Returns a `fetch` that appends each request's method and form (text or hash) to `requests`. */
function createRecordingFetch(requests) {
  return (resource, options) => {
    const hasText = /[?&"]query[="]/.test(`${resource} ${options.body}`);
    requests.push(`${options.method} ${hasText ? "text" : "hash"}`);
    return fetch(resource, options);
  };
}

async function runUrqlClient() {
  const requests = [];
  const client = new Client({
    url,
    exchanges: [cacheExchange, fetchExchange],
    fetchOptions: { headers },
    fetchSubscriptions: true,
    fetch: createRecordingFetch(requests),
  });
  const { id } = (await client.mutation(CREATE, {})).data.createConversation;
  const readResult = await client.query(READ, { id });
  const invalidResult = await client.query(INVALID, {});
  const events = [];
  await new Promise((resolve) =>
    client.subscription(WATCH, { id }).subscribe(({ data, hasNext }) => {
      if (!hasNext) return resolve();
      // Deleting the conversation ends the stream, so the first event must arrive unbuffered.
      if (events.push(data.conversationChanged.kind) === 1) client.mutation(DELETE, { id }).then();
    }),
  );
  const code = invalidResult.error.graphQLErrors[0]?.extensions.code;
  return { title: readResult.data?.conversation.title, code, events, requests };
}

async function runApolloClient(useGETForHashedQueries) {
  const computeSha256 = (text) => createHash("sha256").update(text).digest("hex");
  const requests = [];
  const client = new ApolloClient({
    cache: new InMemoryCache(),
    link: new PersistedQueryLink({ sha256: computeSha256, useGETForHashedQueries }).concat(
      new HttpLink({ uri: url, headers, fetch: createRecordingFetch(requests) }),
    ),
  });
  await client.query({ query: gql("{ models }") });
  const { id } = (await client.mutate({ mutation: gql(CREATE) })).data.createConversation;
  const readResult = await client.query({ query: gql(READ), variables: { id } });
  const invalidResult = await client.query({ query: gql(INVALID) }).catch((error) => error);
  const code = invalidResult.errors?.[0].extensions.code;
  return { title: readResult.data.conversation.title, code, requests };
}

async function runHttpAudit() {
  const fetchFn = (resource, options) =>
    fetch(resource, { ...options, headers: { ...options?.headers, ...headers } });
  const results = await auditServer({ url, fetchFn });
  return results.map(({ name, status, reason }) => ({ name, status, reason }));
}

const captureResult = async (runClient) => runClient().catch((error) => ({ failed: error.stack }));
console.log(
  JSON.stringify({
    urql: await captureResult(runUrqlClient),
    apolloByPost: await captureResult(() => runApolloClient(false)),
    apolloByGet: await captureResult(() => runApolloClient(true)),
    audit: await captureResult(runHttpAudit),
  }),
);
