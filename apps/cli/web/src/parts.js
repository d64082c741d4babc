// What several views show alike.

import { h } from '../vendor/preact.js';
import { ApiError, link, withQuery } from './api.js';
import { cell, isRecord, sentence } from './format.js';
import { redraw } from './live.js';

/** @import { Action, Content, Watched } from './live.js' */

/** A cell with more characters is wrapped. */
const LONG_TEXT = 48;

/** The address of a view. @param {string} view @param {import('./api.js').Query} [query] */
export const address = (view, query = {}) => `#${withQuery(view, query)}`;

/** @param {string} title @param {...Content} advice */
export const empty = (title, ...advice) => h('div', { class: 'state' }, h('strong', null, title), h('p', null, ...advice));

/** @param {string | undefined | null} message */
export const failure = (message) =>
  message ? h('p', { class: `notice bad${message.includes('\n') ? ' code' : ''}`, role: 'alert' }, message.includes('\n') ? message : sentence(message)) : null;

/**
 * Draws what has been loaded, or says why there is nothing. After an error the last answer stays, dimmed.
 * @template T
 * @param {Watched<T>} watched
 * @param {(value: T) => Content} draw
 */
export function loaded({ value, error }, draw) {
  const isExplained = link.outage ? error instanceof ApiError && [0, 503].includes(error.status) : link.isLost && value !== undefined;
  const notice = isExplained ? null : failure(error?.message);
  const waiting = error || link.outage ? null : h('div', { class: 'state', role: 'status' }, 'Loading…');
  return h('div', { class: 'stack' }, notice, value === undefined ? waiting : h('div', { class: `stack${error ? ' stale' : ''}` }, draw(value)));
}

/** @param {string} text @param {'good' | 'warn' | 'bad' | 'plain'} tone */
export const badge = (text, tone) => h('span', { class: `badge ${tone}` }, text);

/** @param {string} status */
export function statusBadge(status) {
  const tones = /** @type {Record<string, 'good' | 'warn' | 'bad'>} */ ({ RUNNING: 'good', STARTING: 'warn', WAITING: 'bad', SUSPENDED: 'warn', FAILED: 'bad' });
  return badge(status.charAt(0) + status.slice(1).toLowerCase(), tones[status] ?? 'plain');
}

/**
 * A busy button isn't `disabled`, which would take the keyboard's focus away. The second click of a double one is
 * ignored, since the button may have become its own opposite by then.
 * @param {Action} action @param {string} label @param {() => Promise<unknown>} work @param {object} [attributes]
 */
export const button = (action, label, work, attributes) =>
  h('button', { type: 'button', 'aria-disabled': action.isBusy, onClick: (event) => event.detail <= 1 && action.run(work), ...attributes }, label);

/** @param {string} label @param {Content} control */
export const field = (label, control) => h('label', null, h('span', null, label), control);

/** @param {(data: FormData) => void} submit @param {object} attributes @param {...Content} content */
export function form(submit, attributes, ...content) {
  /** @param {SubmitEvent} event */
  const onSubmit = (event) => {
    event.preventDefault();
    submit(new FormData(/** @type {HTMLFormElement} */ (event.currentTarget)));
  };
  return h('form', { ...attributes, onSubmit }, ...content);
}

/** Returns what draws an input for each field of a key, and a button that adds one. @param {string} label @param {string[]} key */
export function keyInputs(label, key) {
  let count = Math.max(1, key.length);
  const add = () => {
    count += 1;
    redraw();
  };
  return () => [
    Array.from({ length: count }, (_, at) => field(at > 0 ? `Field ${at + 1}` : label, h('input', { name: 'key', size: 14, defaultValue: key[at] ?? '' }))),
    h('button', { type: 'button', onClick: add }, 'Add a field'),
  ];
}

/** What those hold. @param {FormData} data */
export function keyOf(data) {
  const key = data.getAll('key').map(String);
  while (key.at(-1) === '') key.pop();
  return key;
}

/** Links of which one is chosen. @param {string} label @param {{ text: string, href: string, isChosen: boolean }[]} links */
export const choices = (label, links) =>
  h('nav', { class: 'choices', 'aria-label': label }, links.map(({ text, href, isChosen }) =>
    h('a', { key: href, href, 'aria-current': isChosen }, text)));

/** @param {Content} title @param {...Content} content */
export const card = (title, ...content) => h('section', { class: 'card stack' }, h('h2', null, title), ...content);

/** @param {[string, Content][]} pairs */
export const figures = (pairs) =>
  h('dl', { class: 'figures' }, pairs.map(([name, value]) => h('div', null, h('dt', null, name), h('dd', null, value))));

/** @param {string} label @param {string[]} columns @param {Content[][]} rows */
export function table(label, columns, rows) {
  const isNumeric = columns.map((_, at) => at > 0 && rows.every((row) => typeof row[at] === 'string' && /^-?[\d.,]*$/.test(row[at])));
  /** @param {number} at */
  const align = (at) => ({ class: isNumeric[at] ? 'number' : undefined });
  return h('div', { class: 'scroll', tabIndex: 0, role: 'region', 'aria-label': label }, h('table', null,
    h('thead', null, h('tr', null, columns.map((column, at) => h('th', { scope: 'col', ...align(at) }, column)))),
    h('tbody', null, rows.map((row) => h('tr', null, row.map((value, at) => h('td', align(at), typeof value === 'string' && value.length > LONG_TEXT ? h('span', { class: 'wrap' }, value) : value)))))));
}

/** Users' values as columns and rows: a column for each field, or one in all. @param {any[]} values */
export function tabulate(values) {
  if (!values.every(isRecord)) return { columns: ['value'], rows: values.map((value) => [cell(value)]) };
  const columns = [...new Set(values.flatMap(Object.keys))];
  return { columns, rows: values.map((value) => columns.map((name) => (Object.hasOwn(value, name) ? cell(value[name]) : ''))) };
}

/** @param {unknown} value */
export const json = (value) => h('pre', { tabIndex: 0 }, JSON.stringify(value, null, 2));
