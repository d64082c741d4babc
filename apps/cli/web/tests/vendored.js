// Checks that vendor/ holds the packages that package.json pins. With --write, puts them there.

import { readFileSync, writeFileSync } from 'node:fs';

/** @param {string} path */
const packaged = (path) => readFileSync(new URL(`../node_modules/${path}`, import.meta.url), 'utf8');

const files = {
  'lightweight-charts.js': packaged('lightweight-charts/dist/lightweight-charts.standalone.production.mjs'),
  // The program has no source map to serve.
  'preact.js': packaged('preact/dist/preact.mjs').replace(/\/\/# sourceMappingURL.*\n?$/, ''),
  'LICENSES.txt': [
    'TradingView Lightweight Charts™\nCopyright (c) 2026 TradingView, Inc. https://www.tradingview.com/',
    'It has parts of tslib, (c) Microsoft Corporation, under the BSD Zero Clause License.',
    packaged('lightweight-charts/LICENSE'),
    '-'.repeat(80),
    'Preact',
    packaged('preact/LICENSE'),
  ].join('\n\n'),
};

for (const [name, text] of Object.entries(files)) {
  const path = new URL(`../vendor/${name}`, import.meta.url);
  if (process.argv.includes('--write')) {
    writeFileSync(path, text);
  } else if (readFileSync(path, 'utf8') !== text) {
    throw new Error(`vendor/${name} differs from its package; run \`npm run vendor\``);
  }
}
