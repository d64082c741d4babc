// The query view.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { go, open, press, scratch, start, until } from './harness.js';

/** A node that has `sectors.csv`, and its query view. @param {import('node:test').TestContext} test */
async function opened(test) {
  const files = scratch(test);
  writeFileSync(join(files, 'sectors.csv'), 'symbol,sector\nACME,<b>tools</b>\nBOLT,nuts\n');
  const { url } = await start(test, ['node', '--state', join(scratch(test), 'state'), '--files', files]);
  const { page, faults } = await open(test, url);
  await go(page, 'Query');
  /** @param {string} query */
  const run = async (query) => {
    await page.getByLabel('SQL').fill(query);
    await press(page, 'Run');
  };
  /** @param {string[]} wanted */
  const shows = (wanted) => until(`the rows are ${wanted}`, async () =>
    `${(await page.getByRole('region', { name: 'Rows' }).locator('tbody tr').allInnerTexts()).map((row) => row.replaceAll('\t', ' ')).sort()}` === `${wanted}`);
  /** @param {object} body @param {AbortSignal} [signal] */
  const preview = (body, signal) => fetch(`${url}/api/preview`, { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(body), signal });
  return { url, page, faults, run, shows, preview };
}

test('a query reads a sample and a file, has its mistakes marked, and is drawn', async (test) => {
  const { page, faults, run, shows } = await opened(test);
  await run("SELECT s.sector, sum(t.price) AS total FROM sample t JOIN 'sectors.csv' s USING (symbol) GROUP BY 1");
  await shows(['<b>tools</b> 20.5', 'nuts 7']);
  await page.getByText('Complete: 2 rows.').waitFor();
  await page.getByLabel('Show').selectOption('total');
  assert.equal(await page.getByRole('img', { name: 'A chart of total' }).locator('rect').count(), 2);

  await run('SELECT symbol, window_start, sum(price) AS total FROM TUMBLE(sample, time, INTERVAL 1 MINUTE) GROUP BY 1, 2');
  await until('each symbol has a line', async () => (await page.locator('.plot path').count()) === 2);

  await run('SELECT hour(time) AS hour, minute(time) AS minute, count(*) AS trades FROM sample GROUP BY 1, 2');
  await until('the key tells the rows apart', async () => (await page.getByLabel('Keep the latest row for each').inputValue()) === 'hour, minute');

  await run('SELECT symbol,\n  maxx(price) FROM sample');
  assert.equal(await page.locator('mark').innerText(), 'maxx');
  await run("SELECT * FROM '../secret.csv'");
  assert.equal(await page.locator('mark', { hasText: 'secret' }).innerText(), '../secret.csv');
  assert.deepEqual(faults, []);
});

test('a query becomes a job, whose table the next query follows, and previews end with their clients', async (test) => {
  const { url, page, faults, run, shows, preview } = await opened(test);
  await press(page, 'Run');
  await shows(['ACME 2 10.4', 'BOLT 1 7']);
  await page.getByLabel('Job name').fill('highs');
  await press(page, 'Make it a job');
  await page.getByRole('region', { name: 'Job', exact: true }).getByText('Running').waitFor();

  await go(page, 'Query');
  await run('SELECT symbol, high FROM highs WHERE high > 5');
  const body = 'time,symbol,price\n2025-03-03T09:30:01Z,CORK,3\n2025-03-03T09:30:01Z,DART,8\n';
  assert.ok((await fetch(`${url}/api/pipelines/highs/events`, { method: 'POST', headers: { 'Content-Type': 'text/csv' }, body })).ok);
  await shows(['DART 8']);
  await press(page, 'Stop');
  await page.getByText('Stopped: 1 row.').waitFor();
  await press(page, 'Run');
  await page.getByText('Running: 1 row.').waitFor();

  const [query, others] = [{ query: 'SELECT * FROM highs' }, new AbortController()];
  const answers = await Promise.all([1, 2, 3, 4].map(() => preview(query, others.signal)));
  assert.deepEqual(answers.map((it) => it.status).sort(), [200, 200, 200, 429]);
  assert.deepEqual(faults, []);
  await page.close();
  await until("the tab's preview has ended", async () => (await preview(query, others.signal)).ok);
  others.abort();

  const many = { query: 'SELECT n FROM sample', sample: `n\n${Array.from({ length: 6000 }, (_, at) => at).join('\n')}` };
  const lines = (await until('there is room', async () => preview(many).then((it) => (it.ok ? it.text() : '')))).trim().split('\n').map((line) => JSON.parse(line));
  assert.deepEqual([lines.filter((line) => line.row).length, lines.at(-1).end], [5000, 'rows']);
});
