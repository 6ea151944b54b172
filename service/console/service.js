// Sends requests to the service, with the key that the user has entered in this tab.

const TIMEOUT_MS = 35_000; // a little longer than the service waits for a worker to apply a write

export const key = {
  get: () => sessionStorage.getItem("ocgl-key"),
  set: (value) => sessionStorage.setItem("ocgl-key", value),
};

// Returns the JSON reply to a GET of a path below /v1/graphs, or to a POST if there is a body. A failure throws an
// Error whose message is the service's, and which has the HTTP `status` if there was a reply.
export async function request(path, body) {
  const reply = await fetch(`v1/graphs${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: key.get() ? { authorization: `Bearer ${key.get()}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Error("The service doesn't answer. This page keeps trying.");
  });
  const text = await reply.text();
  if (reply.ok) return JSON.parse(text, exactIntegers);
  const json = reply.headers.get("content-type") === "application/json";
  const detail = json ? JSON.parse(text).detail : `The service answered with status ${reply.status}.`;
  throw Object.assign(new Error(detail), { status: reply.status });
}

// A reviver for JSON.parse. A label may be a 64-bit integer, which a JavaScript number would round. It is kept as
// text, which the service takes for the same class.
function exactIntegers(name, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) && context ? context.source : value;
}
