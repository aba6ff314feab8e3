// Times, counts and amounts as text.

const GIB = 2 ** 30;

/** Ages count from the command's own time, which in a simulation is the moment that is shown. */
export const clock = { now: Date.now(), isUtc: false };

/** @param {Context} context */
export function setClock(context) {
  clock.now = Date.parse(context.now);
  clock.isUtc = context.simulation !== null;
}

/**
 * In its two largest units, such as 3m 20s. From ten minutes on it has no seconds, which would only flicker.
 * @param {number} seconds
 */
export function duration(seconds) {
  const whole = Math.max(0, seconds < 600 ? Math.round(seconds) : Math.round(seconds / 60) * 60);
  const counts = [Math.floor(whole / 86400), Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60, whole % 60];
  const first = counts.findIndex((n) => n > 0);
  const parts = counts.map((n, unit) => (n > 0 && unit <= first + 1 ? `${n}${"dhms"[unit]}` : ""));
  return parts.filter(Boolean).join(" ") || "0s";
}

/**
 * @param {string} from
 * @param {string} until
 */
export const between = (from, until) => duration((Date.parse(until) - Date.parse(from)) / 1000);

/** @param {string} time */
export const age = (time) => duration((clock.now - Date.parse(time)) / 1000);

/** @param {string} time */
export function fromNow(time) {
  const seconds = (Date.parse(time) - clock.now) / 1000;
  return seconds < 1 ? "any moment" : `in ${duration(seconds)}`;
}

/** @type {Map<string, Intl.DateTimeFormat>} Making one takes far longer than using it. */
const formats = new Map();

/**
 * @param {string | number} time in RFC 3339, or in milliseconds
 * @param {Intl.DateTimeFormatOptions} parts
 */
export function formatTime(time, parts) {
  /** @type {Intl.DateTimeFormatOptions} */
  const options = { hourCycle: "h23", timeZone: clock.isUtc ? "UTC" : undefined, ...parts };
  const key = JSON.stringify(options);
  const format = formats.get(key) ?? new Intl.DateTimeFormat(undefined, options);
  formats.set(key, format);
  return format.format(new Date(time));
}

/** @param {string | number} time */
export const dateAndTime = (time) => formatTime(time, { dateStyle: "medium", timeStyle: "medium" });

/**
 * A label on an axis whose labels are `step` seconds apart.
 * @param {number} milliseconds
 * @param {number} step
 */
export function tick(milliseconds, step) {
  if (step >= 86400) return formatTime(milliseconds, { month: "short", day: "numeric" });
  const weekday = step >= 6 * 3600 ? "short" : undefined;
  return formatTime(milliseconds, {
    weekday,
    hour: "2-digit",
    minute: "2-digit",
    second: step < 60 ? "2-digit" : undefined,
  });
}

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const shortNumbers = new Intl.NumberFormat("en", { maximumFractionDigits: 1, notation: "compact" });

/** @param {number} value */
export const number = (value) => numbers.format(value);

/** @param {number} value */
export const shortNumber = (value) => shortNumbers.format(value);

/**
 * @param {number} n
 * @param {string} noun
 */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} value */
export const bytes = (value) => (value >= GIB ? `${number(value / GIB)}Gi` : `${Math.round(value / 2 ** 20)}Mi`);

/** @param {Amounts} all */
export function amounts(all) {
  const parts = Object.entries(all).map(([resource, quantity]) => `${quantity} ${resource}`);
  return parts.join(", ") || "nothing";
}

/**
 * A resource's part in one flavor has a key such as cpu@spot.
 * @param {string} key
 * @returns {{resource: string, flavor?: string}}
 */
export function splitKey(key) {
  const [resource, flavor] = key.split("@");
  return { resource, flavor };
}

/** @param {string} key */
export const keyName = (key) => key.replace("@", " in ");

/**
 * The unit in which a resource is charted.
 * @param {string} key
 */
export function unitOf(key) {
  const isBytes = /memory$|storage$|hugepages-/.test(splitKey(key).resource);
  return isBytes ? { size: GIB, name: "GiB" } : { size: 1, name: "" };
}
