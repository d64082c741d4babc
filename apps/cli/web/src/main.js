// The frame of the page: its views, the theme, the token, and the link to the node.

import { h, render } from '../vendor/preact.js';
import { forgetToken, hasToken, link, setToken } from './api.js';
import { demoPanel } from './demo.js';
import { changes, redraw, watch } from './live.js';
import { address, card, empty, failure, field, form } from './parts.js';
import { candles } from './views/candles.js';
import { cluster, missingNodes } from './views/cluster.js';
import { jobs } from './views/jobs.js';
import { keys } from './views/keys.js';
import { query } from './views/query.js';
import { tables } from './views/tables.js';

/** @import { Content, View } from './live.js' */

const THEME = 'keyweir-theme';
const VIEWS = new Map(Object.entries({ candles, query, jobs, cluster, tables, keys }));

/** @type {View} */
const unknown = () => () => empty('There is no such page.', 'Choose one above.');
/** @param {string} name */
const titleOf = (name) => name.charAt(0).toUpperCase() + name.slice(1);

const darkness = matchMedia('(prefers-color-scheme: dark)');
const theme = () => localStorage.getItem(THEME) ?? (darkness.matches ? 'dark' : 'light');
const otherTheme = () => (theme() === 'dark' ? 'light' : 'dark');

const drawDemo = demoPanel();
// If no node answers, the view's own error says so.
watch(new AbortController().signal, 1000, async () => (link.outage = await missingNodes().catch(() => '')));
/** @type {{ name: string, draw: () => Content, leaving: AbortController }} */
let shown = { name: '', draw: () => null, leaving: new AbortController() };

function navigate() {
  const [, path, search] = /^#?([^?]*)(.*)$/s.exec(location.hash) ?? [];
  const [name, leaving] = [path || 'candles', new AbortController()];
  shown.leaving.abort();
  shown = { name, leaving, draw: (VIEWS.get(name) ?? unknown)(new URLSearchParams(search), leaving.signal) };
  document.title = VIEWS.has(name) ? `${titleOf(name)} · Keyweir` : 'Keyweir';
  redraw();
}

function askForToken() {
  /** @param {FormData} data */
  const submit = (data) => {
    setToken(`${data.get('token')}`.trim());
    navigate();
  };
  const input = { name: 'token', type: 'password', required: true, pattern: ' *[!-~]+ *', title: 'Printable ASCII with no spaces', ref: focus };
  return h('div', { class: 'token' }, card('This node needs its token',
    hasToken() ? failure('the node refused that token') : null,
    form(submit, { class: 'row' }, field('Token', h('input', /** @type {object} */ (input))), h('button', { class: 'primary' }, 'Continue')),
    h('p', { class: 'hint' }, 'It is kept in this tab alone, until you sign out or close the tab.')));
}

/** @param {HTMLElement | null} element */
function focus(element) {
  element?.focus();
}

function frame() {
  const switchTheme = () => {
    localStorage.setItem(THEME, otherTheme());
    redraw();
  };
  const signOut = () => {
    forgetToken();
    navigate();
  };
  return [
    h('header', null,
      h('h1', null, h('img', { src: '/page/src/icon.svg', alt: '' }), 'Keyweir'),
      h('nav', { 'aria-label': 'Views' }, [...VIEWS.keys()].map((name) =>
        h('a', { href: address(name), 'aria-current': name === shown.name ? 'page' : undefined }, titleOf(name)))),
      h('div', { class: 'row' },
        h('button', { type: 'button', onClick: switchTheme }, `${titleOf(otherTheme())} theme`),
        hasToken() && !link.wantsToken ? h('button', { type: 'button', onClick: signOut }, 'Sign out') : null)),
    link.isLost ? h('p', { class: 'lost', role: 'alert' }, "Disconnected: the node doesn't answer. Trying again…") : null,
    link.wantsToken
      ? h('main', null, askForToken())
      : h('div', { class: 'columns' }, h('main', { key: shown.name, class: 'stack' }, failure(link.outage), shown.draw()), drawDemo()),
  ];
}

changes.addEventListener('change', () => {
  document.documentElement.dataset.theme = theme();
  render(frame(), /** @type {HTMLElement} */ (document.getElementById('page')));
});
darkness.addEventListener('change', redraw);
addEventListener('resize', redraw);
addEventListener('hashchange', navigate);
navigate();
