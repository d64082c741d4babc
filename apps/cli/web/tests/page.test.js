// The page, as a user drives it.

import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { JOB_FILE, figure, go, open, press, scratch, start, until } from './harness.js';

/** @import { Page } from 'playwright-core' */

const HOSTILE = '<img src=x onerror=alert(1)>';

/** The groups that the Cluster view says a node leads. @param {Page} page @param {string} node */
const ledBy = (page, node) => page.getByRole('region', { name: 'Copies' }).getByRole('row').filter({ hasText: node })
  .locator('.primary').evaluateAll((cells) => cells.map((cell) => `${cell.getAttribute('title')}`.replace(/, epoch.*/, '')));

/** Waits until a later candle than any so far has been compared, with no difference ever. @param {Page} page */
async function comparisonGoesOn(page) {
  const panel = page.getByRole('complementary', { name: 'Demo' });
  const through = () => panel.getByText(/up to \d\d:/).innerText();
  const before = await through();
  await until('another candle is compared', async () => (await through()) !== before);
  await panel.getByText(/^All 1,\d{3} candles match$/).waitFor();
  assert.deepEqual(await panel.getByRole('alert').allInnerTexts(), []);
}

test('candles form, and go on unharmed through a change, a crash and a suspension', async (test) => {
  const demo = await start(test, ['demo']);
  const { page, faults } = await open(test, demo.url);

  await page.getByText(/^All 1,\d{3} candles match$/).waitFor();
  const look = async () => ({
    start: await page.locator('.legend > .hint').innerText(),
    figures: await page.locator('.legend .figures').innerText(),
    picture: await page.locator('.chart canvas').first().evaluate((canvas) => /** @type {HTMLCanvasElement} */ (canvas).toDataURL()),
  });
  let earlier = await look();
  await until('a forming candle changes', async () => {
    const now = await look();
    if (now.start !== earlier.start) earlier = now;
    return now.start.includes('Forming') && now.figures !== earlier.figures && now.picture !== earlier.picture;
  });

  const lines = page.getByRole('list', { name: 'Lines' });
  await lines.getByText(/^average_price \d+\.\d\d$/).waitFor();
  await lines.getByText(/^market_volume \d/).waitFor();
  await page.getByRole('link', { name: 'Change the running job' }).click();
  const file = page.getByRole('textbox', { name: 'Job file' });
  await file.fill((await file.inputValue()).replace('-- ', ''));
  await press(page, 'See what changes');
  await press(page, 'Apply');
  await page.getByRole('region', { name: 'Job', exact: true }).waitFor();
  await go(page, 'Candles');
  await lines.getByText(/^fast_price \d/).waitFor();
  await comparisonGoesOn(page);

  await go(page, 'Cluster');
  await page.getByText('Healthy').waitFor();
  // The source's primary has the most to hand on.
  const led = await Promise.all(['n1', 'n2', 'n3'].map(async (node) => ({ node, groups: await ledBy(page, node) })));
  const victim = led.find(({ groups }) => groups.includes('source 1, group 0')) ?? assert.fail('the source has no primary');
  await press(page, `Crash ${victim.node}`);
  await until('its groups have moved', async () => {
    const others = await Promise.all(led.filter((other) => other !== victim).map(({ node }) => ledBy(page, node)));
    return victim.groups.every((group) => others.flat().includes(group)) && (await ledBy(page, victim.node)).length === 0;
  });
  await page.getByRole('region', { name: 'Nodes' }).getByText('Gone').waitFor();
  await comparisonGoesOn(page);

  await press(page, `Bring back ${victim.node}`);
  await press(page, 'Add a node');
  for (const node of [victim.node, 'n4']) await until(`${node} leads a group`, async () => (await ledBy(page, node)).length > 0);
  await page.getByText('Healthy').waitFor();

  await go(page, 'Jobs');
  const job = page.getByRole('region', { name: 'Job', exact: true });
  await page.getByRole('region', { name: 'Rejects' }).getByText(/^inbox:\d+$/).first().waitFor();
  await job.getByRole('listitem').filter({ has: page.locator('strong:text-is("trades")') }).getByText('counted').waitFor();
  await press(page, 'Suspend');
  await job.getByText('Suspended').waitFor();
  await until('nothing flows', async () => (await job.getByText('0 /s', { exact: true }).count()) === (await job.getByText('Rate').count()));
  const read = await figure(page, 'Read');
  await press(page, 'Resume');
  await job.getByText('Running').waitFor();
  await until('it reads on', async () => (await figure(page, 'Read')) !== read);
  await comparisonGoesOn(page);

  assert.deepEqual(faults, []);
  const stores = /stores are in (.*)\. /.exec(demo.said())?.[1] ?? '';
  assert.ok(existsSync(join(stores, 'n4')));
  assert.equal(await demo.stop(), 0);
  assert.ok(!existsSync(stores));
});

test("a user's file is replayed, and its text stays text in every view, on a narrow screen", async (test) => {
  const file = join(scratch(test), 'trades.csv');
  const trades = Array.from({ length: 600 }, (_, at) => `${1_740_996_000 + at},${at % 2 ? 'PLAIN' : HOSTILE},${100 + (at % 7)}.5,0.1234567890123456789`);
  writeFileSync(file, ['time,symbol,price,quantity', `1740996000,X,${HOSTILE},1`, ...trades, `1740996000,${HOSTILE},1,1`, ''].join('\n'));
  const demo = await start(test, ['demo', '--trades', file, '--speed', '200']);
  const { page, faults } = await open(test, demo.url, { viewport: { width: 360, height: 740 }, colorScheme: 'dark' });
  /** @param {import('playwright-core').Locator} locator */
  const shows = async (locator) => {
    await locator.first().waitFor();
    assert.equal(await page.locator('main img, aside img').count(), 0);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), 'the page scrolls sideways');
  };

  await page.getByText('All 20 candles match').waitFor();
  await shows(page.getByRole('heading').getByText(HOSTILE, { exact: true }));
  await shows(page.getByRole('navigation', { name: 'Symbols' }).getByText(HOSTILE, { exact: true }));
  await shows(page.getByText(`The file has 1 record that can't be played. The first is at line 2:`).filter({ hasText: HOSTILE }));
  await go(page, 'Jobs');
  await shows(page.getByRole('region', { name: 'Rejects' }).getByText(HOSTILE));
  await go(page, 'Cluster');
  await shows(page.getByRole('region', { name: 'Copies' }));
  await go(page, 'Tables');
  await shows(page.getByRole('region', { name: 'Rows' }).getByText(HOSTILE, { exact: true }));
  await shows(page.getByRole('cell', { name: '3.703703670370370367', exact: true }));
  await page.getByLabel('Start at key').fill('PLAIN');
  await press(page, 'Add a field');
  await page.getByLabel('Field 2').fill('2025-03-03T10:08:00Z');
  await press(page, 'Go');
  await until('two rows are left', async () => (await page.getByRole('region', { name: 'Rows' }).locator('tbody tr').count()) === 2);
  await go(page, 'Keys');
  await page.getByLabel('Key', { exact: true }).fill(HOSTILE);
  await page.getByLabel('At event time').fill('2025-03-03 10:09:30');
  await press(page, 'Look up');
  await shows(page.locator('pre', { hasText: '"window_start": "2025-03-03T10:09:00Z"' }));
  await shows(page.getByRole('region', { name: 'Events' }).getByText(/inbox:1$/));

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const dark = await background();
  await press(page, 'Light theme');
  assert.notEqual(await background(), dark);

  await go(page, 'Jobs');
  await press(page, 'Cancel');
  await page.getByText('The job was cancelled').waitFor();
  const alerts = await page.evaluateHandle(() => {
    /** @type {Set<string | null>} */
    const seen = new Set();
    const look = () => document.querySelectorAll('[role=alert]').forEach((alert) => seen.add(alert.textContent));
    new MutationObserver(look).observe(document.body, { childList: true, subtree: true });
    return seen;
  });
  await press(page, 'Play the trades again');
  await page.getByRole('region', { name: 'Job', exact: true }).getByText('Running').waitFor();
  await page.getByText('All 20 candles match').waitFor();
  assert.deepEqual(await alerts.evaluate((seen) => [...seen]), []);
  assert.deepEqual(faults, []);
});

test('an ordinary node asks for its token, takes a job, charts it, and is missed when it stops', async (test) => {
  const words = ['node', '--state', join(scratch(test), 'state'), '--token', 'sesame'];
  const node = await start(test, words);
  const { page, faults } = await open(test, node.url);
  /** @param {string} token */
  const enter = async (token) => {
    await page.getByLabel('Token').fill(token);
    await page.keyboard.press('Enter');
  };
  await enter('wrong');
  await page.getByText('The node refused that token.').waitFor();
  await enter('sesame');
  await page.getByText('No candles yet.').waitFor();

  await go(page, 'Jobs');
  await page.getByRole('link', { name: 'Submit a job' }).click();
  await page.getByRole('textbox', { name: 'Job file' }).fill(JOB_FILE.replace('tumbling', 'tumbeling'));
  await press(page, 'Submit');
  await page.getByRole('alert').getByText('tumbeling').waitFor();
  await page.getByLabel('Open a job file').setInputFiles({ name: 'job.toml', mimeType: 'text/plain', buffer: Buffer.from(JOB_FILE) });
  await until('the file is read', async () => (await page.locator('textarea').inputValue()) === JOB_FILE);
  await press(page, 'Submit');
  await page.getByRole('region', { name: 'Job', exact: true }).getByText('Running').waitFor();

  /** @param {string} time @param {number} price */
  const trade = async (time, price) => {
    const headers = { Authorization: 'Bearer sesame', 'Content-Type': 'application/x-ndjson' };
    const body = JSON.stringify({ symbol: 'ACME', time: `2025-03-03T${time}Z`, price, quantity: 2 });
    assert.equal((await fetch(`${node.url}/api/pipelines/prices/events`, { method: 'POST', headers, body })).status, 200);
  };
  await trade('09:30:10', 10);
  await trade('09:31:10', 11);
  await go(page, 'Candles');
  await until('the forming candle shows', async () => (await figure(page, 'Close')) === '11.00');
  await trade('09:31:20', 12.5);
  await until('it moves', async () => (await figure(page, 'Close')) === '12.50');
  assert.deepEqual([await figure(page, 'Open'), await figure(page, 'Volume')], ['11.00', '4']);
  assert.equal(await page.getByRole('complementary').count(), 0);
  assert.equal((await fetch(`${node.url}/api/demo`, { headers: { Authorization: 'Bearer sesame' } })).status, 404);

  await node.stop();
  await page.getByText('Disconnected').waitFor();
  await start(test, words, new URL(node.url).host);
  await page.getByText('Disconnected').waitFor({ state: 'detached' });
  await go(page, 'Jobs');
  await press(page, 'Cancel');
  await page.getByText('Job prices was cancelled.').waitFor();
  assert.deepEqual(faults, []);
});
