// Numbers, times and values as text. Times are in UTC, as in the API and in results.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export const compact = (number) => short.format(number);

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

/** @param {string | number} time RFC 3339, or milliseconds. */
export const dateAndTime = (time) => new Date(time).toISOString().slice(0, 19).replace('T', ' ');

/** @param {string | number} time */
export const timeOfDay = (time) => dateAndTime(time).slice(11);

/** @param {number} seconds */
export function duration(seconds) {
  const units = /** @type {const} */ ([['d', 86_400], ['h', 3600], ['min', 60]]);
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? ['s', 1];
  return `${Number((seconds / size).toFixed(seconds < 10 * size ? 1 : 0))} ${unit}`;
}

/** A message of the API, which is a clause, as a sentence. @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.\n]/.test(text.at(-1) ?? '') ? '' : '.'}`;

/** A user's value in a cell. Text that would look like another value is quoted. @param {unknown} value */
export const cell = (value) => (typeof value === 'string' && !/^(null|true|false|-?(0|[1-9]\d*)(\.\d+)?|)$|^["[{\s]|\s$/.test(value) ? value : (JSON.stringify(value) ?? ''));

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${Math.round(count / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

/** What a user typed, as the API takes it. It may be as `dateAndTime` prints it. `null` is now. @param {string} text */
export function eventTime(text) {
  const [, day, clock] = /^(\d{4}-\d\d-\d\d)[ T](\d\d:[\d:.]+)(?: UTC)?$/.exec(text.trim()) ?? [];
  return day ? `${day}T${clock}Z` : /^(now)?$/i.test(text.trim()) ? null : text.trim();
}

/** Whether a value has fields. Raw JSON, which holds a long number, has no prototype. @param {unknown} value */
export const isRecord = (value) => value instanceof Object && !Array.isArray(value);

/** A key of several fields, as the API's `after` takes it. @param {string[]} fields */
export const joinKey = (fields) => fields.map((it) => it.replaceAll('\x01', '\x012').replaceAll('\0', '\x011')).join('\0');
