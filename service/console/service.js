// Requests to the service. A failure is an Error with the service's sentence and its `status`.

export const key = {
  get: () => sessionStorage.getItem("ocgl-key"),
  set: (value) => sessionStorage.setItem("ocgl-key", value),
};

export async function request(path, body) {
  const reply = await fetch(`v1/graphs${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: key.get() ? { authorization: `Bearer ${key.get()}` } : {},
    signal: AbortSignal.timeout(35_000),
  }).catch(() => {
    throw new Error("The service doesn't answer. This page keeps trying.");
  });
  const text = await reply.text();
  if (reply.ok) return JSON.parse(text, exactIntegers);
  const json = reply.headers.get("content-type") === "application/json";
  const detail = json ? JSON.parse(text).detail : `The service answered with status ${reply.status}.`;
  throw Object.assign(new Error(detail), { status: reply.status });
}

// A label may be an integer of 64 bits. As text, it is the same class.
function exactIntegers(name, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) && context ? context.source : value;
}
