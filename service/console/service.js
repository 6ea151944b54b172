// Sends requests to the service, with the key that the user has entered in this tab.

const TIMEOUT_MS = 35_000; // a little longer than the service waits for a worker to apply a write

export const key = {
  get: () => sessionStorage.getItem("ocgl-key"),
  // Signs in, or out with "". The page starts afresh, so that it keeps nothing that another key has read.
  set(value) {
    sessionStorage.setItem("ocgl-key", value);
    location.reload();
  },
};

// Returns the JSON reply to a request, which is a POST by default if it has a body. A failure throws an Error whose
// message is the service's, and which has the HTTP `status` if there was a reply.
export async function request(path, body, method = body ? "POST" : "GET") {
  let reply, text;
  try {
    reply = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      headers: key.get() ? { authorization: `Bearer ${key.get()}` } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await reply.text();
  } catch (error) {
    throw Object.assign(new Error("The service doesn't answer."), { timedOut: error.name === "TimeoutError" });
  }
  if (reply.ok) return JSON.parse(text, exactIntegers);
  const json = reply.headers.get("content-type") === "application/json";
  const detail = json ? JSON.parse(text).detail : `The service answered with status ${reply.status}.`;
  throw Object.assign(new Error(detail), { status: reply.status });
}

// Returns "?name=value&..." for the parameters that have a value, or "" if none has.
export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

// Returns the path of one of a graph's routes.
export const route = (graph, name, parameters = {}) => `v1/graphs/${graph.name}${name}${queryString(parameters)}`;

export const serviceUrl = () => new URL(".", location).href.slice(0, -1);

// Returns a command for a terminal. Its arguments are never users' text, since they aren't quoted.
export function curl(method, path, body) {
  const header = key.get() ? '\n  -H "Authorization: Bearer $OCGL_API_KEY" \\' : "";
  return `curl -X ${method} ${serviceUrl()}/${path} \\${header}\n  -d '${body}'`;
}

// A reviver for JSON.parse. A label may be a 64-bit integer, which a JavaScript number would round. It is kept as
// text, which the service takes for the same class.
function exactIntegers(name, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) && context ? context.source : value;
}
