// Runs the real program and a headless Chromium for a test.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { chromium } from 'playwright-core';

/**
 * @import { TestContext } from 'node:test'
 * @import { Page } from 'playwright-core'
 */

/** Only so that a fault can't hang the tests. */
const PATIENCE_MS = 90_000;

const target = process.env.CARGO_TARGET_DIR ?? fileURLToPath(new URL('../../../../target', import.meta.url));
const program = process.env.KEYWEIR_TEST_PROGRAM ?? join(target, 'debug/keyweir');

/** A folder that is removed after the test. @param {TestContext} test */
export function scratch(test) {
  const folder = mkdtempSync(join(tmpdir(), 'keyweir-page-'));
  test.after(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

/** Starts `keyweir`, and waits until it says its address. @param {TestContext} test @param {string[]} words */
export async function start(test, words, listen = '127.0.0.1:0') {
  const child = spawn(program, [...words, '--listen', listen], { stdio: ['ignore', 'inherit', 'pipe'] });
  const ended = once(child, 'exit');
  const stop = async () => (child.kill('SIGTERM'), (await ended)[0]);
  test.after(stop);
  let said = '';
  child.stderr.on('data', (text) => (said += text));
  const url = await until('the program listens', () => {
    assert.equal(child.exitCode, null, said);
    return /(http:\/\/[\d.:]+)\n/.exec(said)?.[1];
  });
  return { url, stop, said: () => said };
}

/**
 * Opens the page. `faults` gathers script errors, alerts, breaches of the page's policy and requests to other hosts.
 * @param {TestContext} test @param {string} url @param {import('playwright-core').BrowserContextOptions} [options]
 */
export async function open(test, url, options) {
  const executablePath = process.env.CHROMIUM ?? execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  test.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 }, ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const faults = [];
  page.on('pageerror', (error) => faults.push(`${error.stack}`));
  page.on('console', (line) => line.text().includes('Content Security Policy') && faults.push(line.text()));
  page.on('request', (request) => request.url().startsWith(`${url}/`) || faults.push(`it asked for ${request.url()}`));
  page.on('dialog', (dialog) => {
    if (dialog.type() !== 'confirm') faults.push(`a dialog said ${dialog.message()}`);
    return dialog.accept();
  });
  await page.goto(url);
  return { page, faults };
}

/** @template T @param {string} what @param {() => T | Promise<T>} find @returns {Promise<NonNullable<T>>} */
export async function until(what, find) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await setTimeout(100)) {
    const found = await find();
    if (found) return found;
  }
  throw new Error(`gave up waiting until ${what}`);
}

/** @param {Page} page @param {string} name */
export const go = (page, name) => page.getByRole('navigation', { name: 'Views' }).getByRole('link', { name }).click();

/** By the keyboard. @param {Page} page @param {string} name */
export async function press(page, name) {
  await page.getByRole('button', { name, exact: true, disabled: false }).press('Enter');
}

/** The number or text under a heading in the main view. @param {Page} page @param {string} name */
export const figure = (page, name) => page.locator(`main .figures dt:text-is("${name}") + dd`).innerText();

export const JOB_FILE = `name = "prices"
key_groups = 4

[[source]]
type = "http"
time = "time"
lag = "1s"

[[stage]]
type = "tumbling"
name = "minute"
key = "symbol"
size = "1m"
select = "first(price) AS open, max(price) AS high, min(price) AS low, last(price) AS close, sum(quantity) AS volume"

[[sink]]
type = "table"
name = "candles"
key = ["symbol", "window_start"]
`;
