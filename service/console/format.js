// Turns numbers, times and features' values into text.

const VECTOR_VALUES = 8; // of a vector, which is enough to recognise it

export const count = (value) => Math.round(value).toLocaleString("en");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
export const signed = (score) => `${score < 0 ? "−" : "+"}${Math.abs(score).toFixed(2)}`;
export const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 7 }); // as float32 holds

export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

// Formats seconds in the largest unit of which there are at least two.
export function duration(seconds) {
  const [unit, size] = [["days", 86_400], ["h", 3_600], ["min", 60]].find(([, one]) => seconds >= 2 * one) ?? ["s", 1];
  return `${+(seconds / size).toFixed(1)} ${unit}`;
}

// Formats the value of a feature of the given type, as the status names it.
export function featureValue(value, type) {
  if (value == null) return "missing";
  if (typeof value === "number") return type === "date" ? moment(value) : number(value);
  if (!Array.isArray(value)) return String(value);
  const shown = type === "tags" ? value : value.slice(0, VECTOR_VALUES);
  const rest = shown.length < value.length ? ` … (${count(value.length)})` : "";
  return shown.map((one) => featureValue(one)).join(", ") + rest;
}
