// Calls the node's API, and knows whether the node is there and whether it wants a token.

/**
 * @typedef {{ name: string, kind: string, inputs: string[], events_in: number, events_out: number, taken: number,
 *   late: number, rejected: number, watermark: string | null, memory_bytes: number, disk_bytes: number,
 *   waiting_for: { source: string, split: string | null, events: number } | null, groups: number,
 *   blocked_groups: number, silent_groups: number, problem: string | null }} Stage
 * @typedef {{ events_in: number, events_out: number, left_out: number, late: number, rejected: number, stages: Stage[],
 *   notes: string[] }} Metrics
 * @typedef {{ id: string, name: string, status: string, submission_time: string, error?: string, inexact?: string[] }} Job
 * @typedef {Job & { metrics: Metrics }} JobDetail
 * @typedef {{ excerpt: string, start: number, end: number }} Mistake
 * @typedef {{ rows: any[], next: string | null }} Page
 * @typedef {Record<string, string | number | string[] | null | undefined>} Query
 */

/** Longer than a request waits for a primary. */
const PATIENCE_MS = 15_000;
const TOKEN = 'keyweir-token';

/** `answers` counts the requests that went well. `outage` says which nodes the data waits for, if any. */
export const link = { isLost: false, wantsToken: false, answers: 0, outage: '' };

export class ApiError extends Error {
  /** @param {number} status 0 if the node didn't answer. @param {string} detail @param {Mistake[]} [mistakes] */
  constructor(status, detail, mistakes = []) {
    super(detail);
    this.status = status;
    this.mistakes = mistakes;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** Keeps the token until the tab is closed. @param {string} token */
export function setToken(token) {
  sessionStorage.setItem(TOKEN, token);
  link.wantsToken = false;
}

export function forgetToken() {
  sessionStorage.clear();
  link.wantsToken = true;
}

/** A path with its query, in which a list repeats its name. @param {string} path @param {Query} query */
export function withQuery(path, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, `${one}`]));
  return pairs.length > 0 ? `${path}?${new URLSearchParams(pairs)}` : path;
}

/** @param {Job} job @param {string} table */
export const tablePath = (job, table) => `/api/tables/${encodeURIComponent(`${job.name}.${table}`)}`;

/**
 * @template T
 * @param {string} path
 * @param {{ method: string, signal: AbortSignal, body?: string, type?: string }} options
 * @param {(response: Response) => Promise<T>} read Takes an answer that is no error.
 */
async function exchange(path, { type, ...options }, read) {
  const [headers, token] = [new Headers(), sessionStorage.getItem(TOKEN)];
  if (token !== null) headers.set('Authorization', `Bearer ${token}`);
  if (type !== undefined) headers.set('Content-Type', type);
  const earlierAnswers = link.answers;
  let response, text;
  try {
    response = await fetch(path, { headers, ...options });
    link.isLost = false;
    link.answers += Number(response.ok);
    if (response.ok) return await read(response);
    text = await response.text();
  } catch {
    const isSlow = options.signal.reason?.name === 'TimeoutError' && link.answers > earlierAnswers;
    if (isSlow) throw new ApiError(0, 'the node took too long to answer');
    link.isLost ||= options.signal.reason?.name !== 'AbortError';
    throw new ApiError(0, "the node doesn't answer");
  }
  // An answer to a request with an earlier token says nothing of the present one.
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN)) link.wantsToken = true;
  const isProblem = response.headers.get('Content-Type') === 'application/problem+json';
  const { detail, mistakes } = isProblem ? JSON.parse(text) : { detail: `the answer was HTTP ${response.status}`, mistakes: [] };
  throw new ApiError(response.status, detail, mistakes);
}

/** @param {string} method @param {string} path @param {string} [jobFile] */
const request = (method, path, jobFile) =>
  exchange(path, { method, body: jobFile, type: jobFile === undefined ? undefined : 'application/toml', signal: AbortSignal.timeout(PATIENCE_MS) }, (response) => response.text());

/** @param {string} path @param {Query} [query] @returns {Promise<any>} */
export const get = async (path, query = {}) => JSON.parse(await request('GET', withQuery(path, query)));

/** Users' data. A number that a double would change is kept as raw JSON, where the browser can. @param {string} text */
export function parseExact(text) {
  /** @param {string} _ @param {unknown} value @param {{ source?: string }} [context] */
  const keep = (_, value, context) => {
    const isChanged = typeof value === 'number' && context?.source !== undefined && context.source !== `${value}`;
    return isChanged ? /** @type {any} */ (JSON).rawJSON(context.source) : value;
  };
  return JSON.parse(text, keep);
}

/** As `get`, for users' data. @param {string} path @param {Query} [query] @returns {Promise<any>} */
export const getExact = async (path, query = {}) => parseExact(await request('GET', withQuery(path, query)));

/**
 * Posts `body`, and gives `take` the lines of the answer as they arrive, until it ends or `signal` does.
 * @param {string} path @param {object} body @param {AbortSignal} signal @param {(lines: any[]) => void} take
 */
export const stream = (path, body, signal, take) =>
  exchange(path, { method: 'POST', body: JSON.stringify(body), type: 'application/json', signal }, async (response) => {
    const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = '', read = await reader.read(); !read.done; read = await reader.read()) {
      const lines = (rest + read.value).split('\n');
      rest = lines.pop() ?? '';
      take(lines.map(parseExact));
    }
  });

/** @param {string} path */
export const getText = (path) => request('GET', path);

/** @param {'POST' | 'PUT' | 'DELETE'} method @param {string} path @param {string} [jobFile] @returns {Promise<any>} */
export const send = async (method, path, jobFile) => JSON.parse((await request(method, path, jobFile)) || 'null');

/** Gives `null` in place of a 404, as for a job that has just been replaced. @template T @param {Promise<T>} answer @returns {Promise<T | null>} */
export const unlessMissing = (answer) =>
  answer.catch((error) => (error instanceof ApiError && error.status === 404 ? null : Promise.reject(error)));

/** The jobs that are not cancelled. @returns {Promise<Job[]>} */
export const liveJobs = async () =>
  /** @type {Job[]} */ (await get('/api/pipelines')).filter((job) => job.status !== 'CANCELLED');

/** Every stage of those jobs. @returns {Promise<{ job: JobDetail, stage: Stage }[]>} */
export async function allStages() {
  /** @type {(JobDetail | null)[]} */
  const jobs = await Promise.all((await liveJobs()).map((job) => unlessMissing(get(`/api/pipelines/${job.id}`))));
  return jobs.flatMap((job) => job?.metrics.stages.map((stage) => ({ job, stage })) ?? []);
}
