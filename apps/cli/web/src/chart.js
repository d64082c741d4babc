// A candlestick and volume chart, with lines over it, and its figures as text above it.

import { CandlestickSeries, HistogramSeries, LineSeries, createChart } from '../vendor/lightweight-charts.js';
import { Component, createRef, h } from '../vendor/preact.js';
import { compact, dateAndTime } from './format.js';
import { badge, figures } from './parts.js';

/**
 * @import { Candle } from './candle-tables.js'
 * @import { IChartApi, ISeriesApi, UTCTimestamp } from '../vendor/lightweight-charts.js'
 */

/** @param {Candle} candle */
const timeOf = (candle) => /** @type {UTCTimestamp} */ (candle.start / 1000);

/** As many decimals as any price has. @param {Candle[]} candles */
function decimals(candles) {
  const prices = candles.flatMap(({ open, high, low, close }) => [open, high, low, close]);
  let places = 2;
  while (places < 10 && prices.some((price) => Math.abs(Number(price.toFixed(places)) - price) > Math.abs(price) * 1e-12)) places += 1;
  return places;
}

/** The colours of the lines, in the style sheet's words. */
const LINE_COLOURS = ['accent', 'warn', 'text', 'muted'];

/** @param {Candle[]} candles */
const lineNames = (candles) => [...new Set(candles.flatMap((it) => Object.keys(it.lines ?? {})))];

/** @type {typeof Component<{ candles: Candle[], theme: string | undefined }, { pointedAt?: unknown }>} */
const Base = Component;

export class Chart extends Base {
  #box = createRef();
  /** @type {{ chart: IChartApi, prices: ISeriesApi<'Candlestick'>, volumes: ISeriesApi<'Histogram'> } | undefined} */
  #parts;
  /** @type {Map<string, ISeriesApi<'Line'>>} */
  #lines = new Map();

  componentDidMount() {
    const chart = createChart(this.#box.current, {
      autoSize: true,
      // The footer credits TradingView. The logo needs an inline style, which the page's policy forbids.
      layout: { attributionLogo: false, fontFamily: getComputedStyle(document.body).fontFamily },
      localization: { locale: 'en' },
      timeScale: { timeVisible: true, secondsVisible: true, barSpacing: 9, rightOffset: 3 },
      handleScroll: { vertTouchDrag: false },
    });
    const prices = chart.addSeries(CandlestickSeries, { borderVisible: false });
    const volumes = chart.addSeries(HistogramSeries, { priceFormat: { type: 'volume' }, priceLineVisible: false }, 1);
    chart.panes()[0].setStretchFactor(4);
    chart.panes()[1].setStretchFactor(1);
    prices.priceScale().applyOptions({ scaleMargins: { top: 0.08, bottom: 0.06 } });
    volumes.priceScale().applyOptions({ scaleMargins: { top: 0.15, bottom: 0 } });
    chart.subscribeCrosshairMove(({ time }) => this.setState({ pointedAt: time }));
    this.#parts = { chart, prices, volumes };
    this.#paint();
  }

  /** @param {this['props']} earlier */
  componentDidUpdate(earlier) {
    if (earlier.candles !== this.props.candles || earlier.theme !== this.props.theme) this.#paint();
  }

  componentWillUnmount() {
    this.#parts?.chart.remove();
  }

  #paint() {
    if (!this.#parts) return;
    const [{ chart, prices, volumes }, { candles }] = [this.#parts, this.props];
    const style = getComputedStyle(document.documentElement);
    const [up, down, line, faint, textColor, color] = ['up', 'down', 'line', 'back', 'muted', 'card'].map((name) => style.getPropertyValue(`--${name}`));
    chart.applyOptions({
      layout: { textColor, background: { color }, panes: { separatorColor: line } },
      grid: { vertLines: { color: faint }, horzLines: { color: faint } },
      timeScale: { borderColor: line },
      rightPriceScale: { borderColor: line },
    });
    const precision = decimals(candles);
    const priceFormat = /** @type {const} */ ({ type: 'price', precision, minMove: Number(`1e-${precision}`) });
    prices.applyOptions({ upColor: up, wickUpColor: up, downColor: down, wickDownColor: down, priceFormat });
    prices.setData(candles.map((it) => ({ time: timeOf(it), open: it.open, high: it.high, low: it.low, close: it.close })));
    volumes.setData(candles.map((it) => ({ time: timeOf(it), value: it.volume, color: `${it.close < it.open ? down : up}88` })));
    lineNames(candles).forEach((name, at) => {
      const series = this.#lines.get(name) ?? chart.addSeries(LineSeries, { lineWidth: 2, priceLineVisible: false, lastValueVisible: false }, name.endsWith('_volume') ? 1 : 0);
      this.#lines.set(name, series);
      series.applyOptions({ color: style.getPropertyValue(`--${LINE_COLOURS[at % LINE_COLOURS.length]}`) });
    });
    for (const [name, series] of this.#lines) {
      series.setData(candles.flatMap((it) => (it.lines?.[name] === undefined ? [] : [{ time: timeOf(it), value: it.lines[name] }])));
    }
  }

  /** @param {KeyboardEvent} event */
  #steer(event) {
    const scale = this.#parts?.chart.timeScale();
    if (!scale || event.ctrlKey || event.metaKey || event.altKey) return;
    const [{ candles }, { barSpacing }] = [this.props, scale.options()];
    const pointed = candles.findIndex((it) => timeOf(it) === this.state.pointedAt);
    /** @param {number} step */
    const point = (step) => {
      const at = Math.max(0, Math.min(candles.length - 1, (pointed < 0 ? candles.length - 1 : pointed) + step));
      const shown = scale.getVisibleLogicalRange();
      if (shown && (at < shown.from + 1 || at > shown.to - 1)) scale.scrollToPosition(at - candles.length + (shown.to - shown.from) / 2, false);
      this.#parts?.chart.setCrosshairPosition(candles[at].close, timeOf(candles[at]), this.#parts.prices);
      this.setState({ pointedAt: timeOf(candles[at]) });
    };
    const move = {
      ArrowLeft: () => point(-1),
      ArrowRight: () => point(1),
      PageUp: () => point(-20),
      PageDown: () => point(20),
      '+': () => scale.applyOptions({ barSpacing: barSpacing * 1.25 }),
      '-': () => scale.applyOptions({ barSpacing: barSpacing / 1.25 }),
      End: () => {
        this.#parts?.chart.clearCrosshairPosition();
        this.setState({ pointedAt: undefined });
        scale.scrollToRealTime();
      },
    }[event.key];
    if (move) event.preventDefault();
    move?.();
  }

  render() {
    const { candles } = this.props;
    const candle = candles.find((it) => timeOf(it) === this.state.pointedAt) ?? candles[candles.length - 1];
    const places = decimals(candles);
    /** @type {[string, string][]} */
    const prices = Object.entries({ Open: candle.open, High: candle.high, Low: candle.low, Close: candle.close }).map(([name, price]) => [name, price.toFixed(places)]);
    // A forming candle has no lines yet.
    const values = (this.state.pointedAt ? candle : candles.findLast((it) => Object.keys(it.lines ?? {}).length > 0))?.lines ?? {};
    const lines = lineNames(candles).map((name, at) => h('li', { style: { color: `var(--${LINE_COLOURS[at % LINE_COLOURS.length]})` } },
      `${name} `, h('strong', null, values[name] === undefined ? '–' : name.endsWith('_volume') ? compact(values[name]) : values[name].toFixed(places))));
    const label = 'Candles and volumes. The arrow and page keys choose a candle, + and - zoom, and End goes to the latest.';
    return h('div', { class: 'stack' },
      h('div', { class: 'row spread legend', 'aria-live': this.state.pointedAt ? 'polite' : 'off' },
        figures([...prices, ['Volume', compact(candle.volume)]]),
        h('span', { class: 'hint' }, `${dateAndTime(candle.start)} UTC `, candle.isClosed ? badge('Closed', 'plain') : badge('Forming', 'good'))),
      lines.length > 0 ? h('ul', { class: 'row lines', 'aria-label': 'Lines' }, lines) : null,
      h('div', { class: 'chart', ref: this.#box, tabIndex: 0, role: 'application', 'aria-label': label, onKeyDown: this.#steer.bind(this) }));
  }
}
