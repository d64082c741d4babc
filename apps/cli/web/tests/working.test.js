// Working in the page: odd values, long lists, drafts, edits and outages.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { JOB_FILE, figure, go, open, press, scratch, start, until } from './harness.js';

/** A node with the token `sesame`, and its page. @param {import('node:test').TestContext} test @param {string} [jobFile] */
async function signedIn(test, jobFile) {
  const node = await start(test, ['node', '--state', join(scratch(test), 'state'), '--token', 'sesame']);
  /** @param {string} path @param {string} type @param {string} body */
  const post = (path, type, body) => until(`${path} takes it`, async () =>
    (await fetch(`${node.url}/api/pipelines${path}`, { method: 'POST', headers: { Authorization: 'Bearer sesame', 'Content-Type': type }, body })).ok);
  if (jobFile) await post('', 'application/toml', jobFile);
  const { page, faults } = await open(test, node.url, { viewport: { width: 1280, height: 860 } });
  await page.getByLabel('Token').fill('sesame');
  await page.keyboard.press('Enter');
  /** @param {object[]} events */
  const send = (events) => post('/prices/events', 'application/x-ndjson', events.map((event) => JSON.stringify(event)).join('\n'));
  return { page, faults, send };
}

/** @param {string} symbol @param {number} minute @param {unknown} price */
const trade = (symbol, minute, price) => ({ symbol, time: 1_740_996_000 + 60 * minute, price, quantity: 1 });

test('the chart has every decimal, can be read by keyboard, and never joins candles across a hole', async (test) => {
  const { page, faults, send } = await signedIn(test, `${JOB_FILE}expire = "10m"\n`);
  await send([trade('A', 0, 0.0125), trade('A', 0.5, 0.02), trade('A', 1, 3), trade('A', 2, 4)]);
  await until('the latest candle shows', async () => (await figure(page, 'Close')) === '4.0000');
  const chart = page.getByRole('application');
  await chart.press('PageUp');
  await until('the first shows', async () => (await figure(page, 'Open')) === '0.0125');
  await chart.press('ArrowRight');
  await until('the second shows', async () => (await figure(page, 'Open')) === '3.0000');
  await chart.press('End');

  // The page hears nothing until the candles that it has, and some after them, have expired.
  await page.context().setOffline(true);
  await page.getByText('Disconnected').waitFor();
  await send(Array.from({ length: 60 }, (_, at) => trade('A', 3 + at, 100 + at)));
  const rows = () => fetch(`${new URL(page.url()).origin}/api/tables/candles`, { headers: { Authorization: 'Bearer sesame' } }).then((it) => it.json());
  await until('they have expired', async () => (await rows()).rows[0]?.open > 140);
  await page.context().setOffline(false);
  await until('the chart has caught up, and has no old prices', async () => (await figure(page, 'Close')) === '159.00');
  for (let turn = 0; turn < 4; turn += 1) await chart.press('PageUp');
  await until('its first candle is one that the table had', async () => Math.abs(Number(await figure(page, 'Open')) - 147) < 7);

  // In a hidden tab, every candle of its symbol expires, and then a new one begins.
  /** @param {boolean} value */
  const hide = (value) => page.evaluate((value) => void Object.defineProperty(document, 'hidden', { value, configurable: true }), value);
  await hide(true);
  await send([trade('B', 90, 1), trade('B', 95, 1), trade('B', 100, 1), trade('A', 101, 500)]);
  await until('those have expired', async () => (await rows()).rows[0]?.symbol === 'B');
  await hide(false);
  await until('the new candle is the only one', async () => {
    await chart.press('PageUp');
    return Number(await figure(page, 'Open')) === 500;
  });
  assert.deepEqual(faults, []);
});

test('every reject and every key can be reached, and no two values look alike', async (test) => {
  const { page, faults, send } = await signedIn(test, JOB_FILE);
  const symbols = [' A', 'A / B', 'A  B', 'null', 'W'.repeat(900)];
  await send([...symbols.map((it) => trade(it, 0, 1)), trade('Z', 0, null), trade('Z', 2, 1), ...Array.from({ length: 30 }, (_, at) => trade('X', 2, `bad ${at + 1}`))]);

  await go(page, 'Jobs');
  await page.getByText('1 to 25 of 30').waitFor();
  const stages = page.getByRole('region', { name: 'Stages' });
  const minute = stages.getByRole('listitem').filter({ hasText: 'minute' });
  await until('the window has its figures', async () => /Watermark lag\s+\d+ d\s+Waits for\s+source 1.*\s+State\s+[1-9]/.test(await minute.innerText()));
  assert.equal(await stages.locator('path').count(), 2);
  await page.getByRole('link', { name: 'Later' }).click();
  await page.getByRole('region', { name: 'Rejects' }).locator('code', { hasText: 'bad 30' }).waitFor();

  await go(page, 'Tables');
  const region = page.getByRole('region', { name: 'Rows' });
  /** @param {number} column */
  const cells = (column) => region.locator(`td:nth-child(${column})`).allInnerTexts();
  await until('the rows show', async () => (await cells(1)).length === 6);
  assert.deepEqual(await cells(1), ['" A"', 'A  B', 'A / B', symbols[4], 'Z', '"null"']);
  assert.equal((await cells(4))[4], 'null');
  assert.ok(await region.evaluate((it) => it.scrollWidth <= it.clientWidth), 'a long key pushes the other columns away');
  await send([trade('7', 2, 1), trade('Z', 4, 1)]);
  await until('a new row shows by itself', async () => (await cells(1)).includes('"7"'));
  await page.getByLabel('Start at key').fill('A / B');
  await press(page, 'Go');
  await until('it starts there', async () => (await cells(1))[0] === 'A / B');

  await go(page, 'Keys');
  await page.locator('main .code', { hasText: 'symbol' }).waitFor();
  await page.getByLabel('Key', { exact: true }).fill('Z');
  await page.getByLabel('At event time').fill('now');
  await press(page, 'Look up');
  await page.locator('pre', { hasText: '10:04:00Z' }).waitFor();

  await press(page, 'Sign out');
  await page.reload();
  await page.getByText('This node needs its token').waitFor();
  assert.deepEqual(faults, []);
});

test('a draft is kept, an edit shows what it keeps and drops, and a double click counts once', async (test) => {
  const { page, faults, send } = await signedIn(test);
  const [text, file] = [page.getByRole('textbox', { name: 'Job file' }), join(scratch(test), 'job.toml')];
  const toEditor = async () => {
    await go(page, 'Jobs');
    await page.getByRole('link', { name: 'Submit a job' }).click();
  };
  await toEditor();
  await text.fill('name = "draft"');
  await go(page, 'Cluster');
  await toEditor();
  assert.equal(await text.inputValue(), 'name = "draft"');
  for (const content of ['wrong', JOB_FILE]) {
    writeFileSync(file, content);
    await page.getByLabel('Open a job file').setInputFiles(file);
    await until('the file is read', async () => (await text.inputValue()) === content);
  }
  await press(page, 'Submit');
  await send([trade('A', 0, 1)]);

  await page.getByRole('link', { name: 'Edit' }).click();
  await text.fill(JOB_FILE.replace('key = "symbol"', 'key = ["symbol", "venue"]'));
  await press(page, 'See what changes');
  await page.getByRole('region', { name: 'State' }).getByText('dropped').first().waitFor();
  await press(page, 'Drop that state, and apply');
  await page.getByRole('link', { name: 'Edit' }).click();
  await until('the file is the new one', async () => (await text.inputValue()).includes('venue'));
  await text.fill('wrong');
  await press(page, 'See what changes');
  await page.getByRole('alert').waitFor();
  await press(page, 'Discard the draft');
  await page.getByRole('alert').waitFor({ state: 'detached' });
  await text.fill((await text.inputValue()).replace('AS volume', 'AS volume, avg(price) AS mean'));
  await press(page, 'See what changes');
  await page.getByRole('region', { name: 'State' }).getByText('kept').first().waitFor();
  await press(page, 'Apply');
  const job = page.getByRole('region', { name: 'Job', exact: true });
  await job.getByText('Running').waitFor();

  // The second click lands once the button has become Resume.
  await job.getByRole('button', { name: 'Suspend' }).click();
  await job.getByRole('button', { name: 'Resume', disabled: false }).dispatchEvent('click', { detail: 2 });
  assert.equal(await job.getByRole('button', { name: 'Resume', disabled: false }).count(), 1);

  await page.route('**/resume', (route) => route.abort(), { times: 1 });
  await press(page, 'Resume');
  await job.getByText("The node doesn't answer.").waitFor();
  await job.getByText("The node doesn't answer.").waitFor({ state: 'detached' });
  assert.deepEqual(faults, []);
});

test('the demo says that a file is out of order, and which nodes to bring back', async (test) => {
  const file = join(scratch(test), 'trades.csv');
  const seconds = [...Array.from({ length: 200 }, (_, at) => at), ...Array.from({ length: 100 }, (_, at) => 100 - at)];
  writeFileSync(file, ['time,symbol,price,quantity', ...seconds.map((at) => `${1_740_996_000 + at},A-VERY-LONG-SYMBOL,1234.56789,0.1234567890123456789`), ''].join('\n'));
  const demo = await start(test, ['demo', '--trades', file, '--speed', '500']);
  const { page, faults } = await open(test, demo.url, { viewport: { width: 1280, height: 860 } });
  await page.getByText('100 of 300 trades came too late').waitFor();
  const latest = page.getByRole('region', { name: 'The latest candles' });
  await latest.getByText('to 10:04:00').waitFor();
  assert.ok(await latest.evaluate((it) => it.scrollWidth <= it.clientWidth), 'the comparison is cut off');

  await press(page, 'Crash n1');
  await press(page, 'Crash n2');
  await page.getByText('The data needs n1 or n2, which are down. Bring one back.').waitFor();
  await go(page, 'Tables');
  await page.getByText('The data needs n1 or n2').waitFor();
  await press(page, 'Crash n3');
  await page.getByText('Every node has crashed').first().waitFor();
  await press(page, 'Bring back n1');
  await page.getByText(/^The data needs n[23]\b/).waitFor();
  await press(page, 'Bring back n3');
  await page.locator('main').getByRole('alert').waitFor({ state: 'detached' });
  assert.deepEqual(faults, []);
});

test('Swagger UI reads a row with a key of two fields, and keeps every digit', async (test) => {
  const node = await start(test, ['node', '--state', join(scratch(test), 'state')]);
  /** @param {string} path @param {string} type @param {string} body */
  const post = (path, type, body) => until(`${path} takes it`, async () =>
    (await fetch(`${node.url}/api/pipelines${path}`, { method: 'POST', headers: { 'Content-Type': type }, body })).ok);
  await post('', 'application/toml', 'name = "j"\nkey_groups = 1\n[[source]]\ntype = "http"\n[[sink]]\ntype = "table"\nname = "t"\nkey = ["a", "b"]');
  await post('/j/events', 'application/x-ndjson', '{"a": "x", "b": "y", "n": 12345678901234567890.123}');
  await until('the row is there', async () => (await fetch(`${node.url}/api/tables/t/x/y`)).ok);

  const { page, faults } = await open(test, node.url);
  await page.goto(`${node.url}/swagger-ui/index.html`);
  await page.locator('[data-path="/api/tables/{name}/{key}"]').click();
  await page.getByRole('button', { name: 'Try it out' }).click();
  await page.getByPlaceholder('name', { exact: true }).fill('t');
  await page.getByPlaceholder('key', { exact: true }).fill('x/y');
  await until('it shows the row', async () => {
    await page.getByRole('button', { name: 'Execute' }).click();
    return page.getByText('"n": 12345678901234567890.123').isVisible();
  });
  assert.deepEqual(faults, []);
});
