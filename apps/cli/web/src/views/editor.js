// A job's file, to submit or to change. A change is first tried, which shows what it keeps and drops.

import { h } from '../../vendor/preact.js';
import { getText, send, withQuery } from '../api.js';
import { count } from '../format.js';
import { Action, redraw, watch } from '../live.js';
import { address, button, card, failure, field, form, loaded, table } from '../parts.js';

/**
 * @typedef {{ state: { stage: string, what: string, fate: string, keys: number | null }[],
 *   refusals: { stage: string, cause: string }[] }} Trial
 */

const EXAMPLE = `name = "scores"

[[source]]
type = "http"

[[sink]]
type = "table"
name = "latest"
key = "player"
`;

/** @param {Trial} trial */
const outcome = ({ state, refusals }) => [
  refusals.map(({ stage, cause }) => failure(`the state of ${stage} would be dropped: ${cause}`)),
  state.length === 0
    ? h('p', { class: 'hint' }, 'The change touches no state.')
    : table('State', ['Stage', 'Part', 'What happens', 'Keys'], state.map((it) => [it.stage, it.what, it.fate, it.keys === null ? '' : count(it.keys)])),
];

/** @param {string | null} job The one to change, or `null` for a new one. @param {AbortSignal} signal */
export function editor(job, signal) {
  const [action, draft, path] = [new Action(), `keyweir-draft ${job ?? ''}`, `/api/pipelines/${encodeURIComponent(job ?? '')}`];
  const original = watch(signal, 60_000, async () => (job === null ? EXAMPLE : getText(`${path}/file`)));
  const text = () => sessionStorage.getItem(draft) ?? original.value ?? '';
  /** It is of the text as it was tried. @type {{ text: string, trial: Trial } | undefined} */
  let tried;

  /** @param {string | null} changed */
  const keep = (changed) => {
    if (changed === null) sessionStorage.removeItem(draft);
    else sessionStorage.setItem(draft, changed);
    redraw();
  };
  /** @param {import('../api.js').Job} done */
  const leave = (done) => {
    keep(null);
    location.assign(address('jobs', { job: done.name }));
  };
  const submit = () => action.run(async () => {
    const sent = text();
    if (job === null) leave(await send('POST', '/api/pipelines', sent));
    else tried = { text: sent, trial: await send('PUT', `${path}?dry_run=true`, sent) };
  });
  /** @param {Trial} trial */
  const apply = (trial) => () => send('PUT', withQuery(path, { drop_state: trial.refusals.map((it) => it.stage) }), text()).then(leave);
  /** @param {Event} event */
  const readFile = (event) => action.run(async () => {
    const input = /** @type {HTMLInputElement} */ (event.target);
    if (input.files?.[0]) keep(await input.files[0].text());
    // Otherwise the browser would say nothing when the same file is chosen again.
    input.value = '';
  });
  /** @param {Event} event */
  const onInput = (event) => keep(/** @type {HTMLTextAreaElement} */ (event.target).value);

  return () => loaded(original, () => {
    const trial = tried?.text === text() ? tried.trial : null;
    const drops = Boolean(trial?.refusals.length);
    return card(job === null ? 'Submit a job' : `Edit job ${job}`, form(submit, { class: 'stack' },
      field('Job file', h('textarea', { rows: 18, required: true, spellcheck: false, value: text(), onInput })),
      failure(action.error?.message),
      trial && outcome(trial),
      h('div', { class: 'row' },
        trial
          ? button(action, drops ? 'Drop that state, and apply' : 'Apply', apply(trial), { key: 'apply', class: drops ? 'danger' : 'primary' })
          : h('button', { key: 'submit', class: 'primary', 'aria-disabled': action.isBusy }, job === null ? 'Submit' : 'See what changes'),
        text() === original.value ? null : h('button', { type: 'button', onClick: () => action.run(async () => keep(null)) }, 'Discard the draft'),
        h('input', { type: 'file', accept: '.toml', 'aria-label': 'Open a job file', onChange: readFile }))));
  });
}
