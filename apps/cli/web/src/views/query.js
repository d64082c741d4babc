// A query to try out, with its rows as they arrive, and the button that makes it a job.

import { h } from '../../vendor/preact.js';
import { ApiError, allStages, send, stream } from '../api.js';
import { count, counted } from '../format.js';
import { Action, redraw, watch } from '../live.js';
import { address, card, failure, field, form, table, tabulate } from '../parts.js';
import { numericColumns, plot } from '../plot.js';

/**
 * @import { Mistake } from '../api.js'
 * @typedef {{ end: string, read: number, unused: number, rejects: string[], notes: string[] }} End
 */

const EXAMPLE = {
  query: 'SELECT symbol, count(*) AS trades, max(price) AS high\nFROM sample\nGROUP BY symbol',
  sample: 'time,symbol,price\n2025-03-03T09:30:01Z,ACME,10.1\n2025-03-03T09:30:02Z,BOLT,7\n2025-03-03T09:31:05Z,ACME,10.4\n',
  lag: '',
};
const SHOWN_ROWS = 200;
const ENDS = new Map(Object.entries({ complete: 'Complete', rows: 'Stopped at the most rows that a preview shows', time: 'Stopped after a minute' }));

/** @param {keyof typeof EXAMPLE} name */
const draft = (name) => sessionStorage.getItem(`keyweir-${name}`) ?? EXAMPLE[name];
/** @param {keyof typeof EXAMPLE} name */
const bound = (name) => ({
  value: draft(name),
  spellcheck: false,
  onInput(/** @type {Event} */ event) {
    sessionStorage.setItem(`keyweir-${name}`, /** @type {HTMLInputElement} */ (event.target).value);
    redraw();
  },
});

/** One run of a query. */
class Preview {
  stopping = new AbortController();
  isRunning = true;
  /** The answer as it stands. @type {any[]} */
  rows = [];
  /** The sources and the stage of its job. @type {string | undefined} */
  job;
  /** @type {End | undefined} */
  end;
  /** @type {Error | undefined} */
  error;

  /** @param {AbortSignal} leaving */
  constructor(leaving) {
    this.query = draft('query');
    const body = { query: this.query, sample: draft('sample'), lag: draft('lag').trim() || undefined };
    stream('/api/preview', body, AbortSignal.any([leaving, this.stopping.signal]), (lines) => {
      lines.forEach((line) => this.#take(line));
      redraw();
    }).catch((error) => {
      if (!this.stopping.signal.aborted) this.error = error.status === 0 ? new Error('the connection was lost; run the query again') : error;
    }).finally(() => {
      this.isRunning = false;
      redraw();
    });
  }

  /** @param {any} line */
  #take({ job, row, error, ...end }) {
    if (job !== undefined) this.job = job;
    else if (error !== undefined) this.error = new Error(error);
    else if (row === undefined) this.end = end;
    else if (!('_op' in row && '_time' in row)) this.rows.push(row);
    else this.#change(row._op, Object.fromEntries(Object.entries(row).filter(([name]) => name !== '_op' && name !== '_time')));
  }

  /** @param {string} operation @param {object} row */
  #change(operation, row) {
    const text = JSON.stringify(row);
    if (operation === 'delete') this.rows.splice(this.rows.findLastIndex((known) => JSON.stringify(known) === text) >>> 0, 1);
    else this.rows.push(row);
  }
}

/** The query, with what is wrong in it marked. @param {string} text @param {Mistake[]} mistakes */
function marked(text, mistakes) {
  const plain = text.replaceAll('\t', ' ');
  const ranges = mistakes.flatMap(({ excerpt, start, end }) => {
    const [before, fault] = [[...excerpt].slice(0, start).join(''), [...excerpt].slice(start, end).join('')];
    // The line may be one that was made for a table, which has its name in other quotes.
    const [line, word] = [plain.indexOf(excerpt.trimEnd()), fault.replace(/^"(.*)"$/, '$1')];
    const at = line >= 0 ? line + before.length : plain.indexOf(word);
    return at >= 0 ? [{ from: at, to: at + (line >= 0 ? fault : word).length }] : [];
  }).sort((first, second) => first.from - second.from).filter((range, at, all) => at === 0 || range.from >= all[at - 1].to);
  return ranges.length === 0 ? null : h('pre', { tabIndex: 0, 'aria-label': 'The query, with its mistakes' },
    ranges.map(({ from, to }, at) => [text.slice(ranges[at - 1]?.to ?? 0, from), h('mark', null, text.slice(from, to) || ' ')]),
    text.slice(ranges[ranges.length - 1].to));
}

/**
 * The first columns, up to the last that isn't a number, and as many more as it takes to tell the rows apart.
 * @param {any[]} rows @param {string[]} columns @param {string[]} numbers
 */
function likelyKey(rows, columns, numbers) {
  const least = columns.findLastIndex((name) => !numbers.includes(name));
  const keys = columns.map((_, last) => columns.slice(0, last + 1)).slice(Math.max(0, least));
  return keys.find((key) => new Set(rows.map((row) => JSON.stringify(key.map((name) => row[name])))).size === rows.length) ?? columns;
}

/** The node's tables, as a query names them. */
async function tableNames() {
  const all = (await allStages()).filter(({ stage }) => stage.kind === 'table');
  return all.map(({ job, stage: { name } }) => (all.filter((it) => it.stage.name === name).length > 1 ? `"${job.name}.${name}"` : name));
}

/** @type {import('../live.js').View} */
export function query(_, signal) {
  const action = new Action();
  const tables = watch(signal, 5000, tableNames);
  /** @type {Preview | undefined} */
  let preview;
  /** The column that is charted, or none for a table. */
  let charted = '';

  const run = () => {
    preview?.stopping.abort();
    preview = new Preview(signal);
    redraw();
  };

  /** @param {string} job @returns {(data: FormData) => void} */
  const makeJob = (job) => (data) => action.run(async () => {
    const [name, key] = [`${data.get('name')}`.trim(), `${data.get('key')}`.split(',').map((it) => it.trim())];
    const sink = `[[sink]]\ntype = "table"\nname = ${JSON.stringify(name)}\nkey = ${JSON.stringify(key)}\n`;
    await send('POST', '/api/pipelines', `name = ${JSON.stringify(name)}\n\n${job}\n${sink}`);
    location.assign(address('jobs', { job: name }));
  });

  /** @param {Preview} shown */
  function answer({ rows, job, end, isRunning }) {
    const [numbers, { columns, rows: cells }] = [numericColumns(rows), tabulate(rows.slice(0, SHOWN_ROWS))];
    const key = likelyKey(rows, columns, numbers).join(', ');
    const onChange = (/** @type {Event} */ event) => {
      charted = /** @type {HTMLSelectElement} */ (event.target).value;
      redraw();
    };
    const state = isRunning ? 'Running' : (ENDS.get(end?.end ?? '') ?? 'Stopped');
    return card('Answer',
      h('div', { class: 'row spread end' },
        h('p', { role: 'status' }, `${state}: ${counted(rows.length, 'row')}${rows.length > SHOWN_ROWS ? `, of which the table shows the first ${SHOWN_ROWS}` : ''}.`),
        field('Show', h('select', { value: numbers.includes(charted) ? charted : '', onChange },
          h('option', { value: '' }, 'A table'), numbers.map((name) => h('option', { value: name }, `A chart of ${name}`))))),
      end?.unused ? failure(`${count(end.unused)} of ${counted(end.read, 'record')} could not be used, such as ${end.rejects[0]}`) : null,
      end?.notes.filter((note) => note.startsWith('warning')).map((note) => h('p', { class: 'notice warn' }, note)),
      rows.length === 0 ? null : numbers.includes(charted) ? plot(rows, charted) : table('Rows', columns, cells),
      job && form(makeJob(job), { class: 'row' },
        field('Job name', h('input', { name: 'name', required: true, defaultValue: 'query' })),
        field('Keep the latest row for each', h('input', { key, name: 'key', required: true, defaultValue: key })),
        h('button', { 'aria-disabled': action.isBusy }, 'Make it a job')),
      failure(action.error?.message));
  }

  const onKeyDown = (/** @type {KeyboardEvent} */ event) => event.key === 'Enter' && (event.ctrlKey || event.metaKey) && run();
  return () => [
    card('Query', form(run, { class: 'stack', onKeyDown },
      field('SQL', h('textarea', { rows: 6, required: true, ...bound('query') })),
      h('p', { class: 'hint' }, `Read from sample, from a file of the node's by its quoted path${tables.value?.length ? `, or from a table: ${tables.value.join(', ')}` : ''}.`),
      failure(preview?.error?.message),
      preview?.error instanceof ApiError ? marked(preview.query, preview.error.mistakes) : null,
      field('Sample, as CSV or JSON Lines', h('textarea', { rows: 5, ...bound('sample') })),
      h('div', { class: 'row end' },
        field('Lag: how far out of order', h('input', { size: 12, placeholder: 'such as 5s', ...bound('lag') })),
        h('button', { class: 'primary' }, 'Run'),
        preview?.isRunning ? h('button', { type: 'button', onClick: () => preview?.stopping.abort() }, 'Stop') : null))),
    preview?.job ? answer(preview) : null,
  ];
}
