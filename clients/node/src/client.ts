import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

import { ClosedError, InvalidError, LostError, ServerAwayError, UnavailableError } from "./errors.js";
import { Lease, Moment, type Grant, type Terms, type Validity } from "./lease.js";
import { PrivateServer } from "./private.js";
import { callTime, Transport } from "./transport.js";

export interface LockOptions {
  /** How long the lock outlives a holder that has died or been cut off. The default is the URL's, or 15 s. */
  ttlMs?: number;
  /** How long to wait for others before throwing BusyError. The default is for ever. */
  waitMs?: number;
  /** Cancels the wait. It has no bearing on the lease. */
  signal?: AbortSignal;
  shared?: boolean;
  permits?: number;
  /** What a listing shows. The default is host:pid. */
  owner?: string;
  minHoldMs?: number;
  maxHoldMs?: number;
  /** Lifts the minimum hold if the work of do, lead or once throws. */
  freeOnError?: boolean;
}

export interface OnceOptions extends LockOptions {
  /** The tick is done only when the work has returned, so another host takes over from a failure. */
  atLeastOnce?: boolean;
}

export interface ConnectOptions {
  token?: string;
  /** The PEM certificate of the authority that has signed the server's. */
  ca?: string | Buffer;
}

/** Work must stop when lease.signal aborts. */
export type Work<Result> = (lease: Lease) => Result | Promise<Result>;

/** Returns a client of the store at url, through a server of its own that ends with this process. */
export async function open(url: string): Promise<Client> {
  if (typeof url !== "string") throw new InvalidError("open takes a store's URL");
  const server = new PrivateServer(url);
  await server.socket();
  return new Client(new Transport(server));
}

/** Returns a client of the anylock serve at a socket's path, or at http(s)://HOST:PORT. */
export function connect(address: string, { token, ca }: ConnectOptions = {}): Client {
  address = address.trim().replace(/^unix:\/\//, "");
  if (!/:\/\/|:\d+$/.test(address)) return new Client(new Transport(address, token));
  if (!/^https?:\/\/[^/@]+\/?$/i.test(address) || !URL.canParse(address)) {
    throw new InvalidError("connect takes a socket's path or http(s)://HOST:PORT; for a store's URL, call open");
  }
  return new Client(new Transport(new URL(address), token, ca));
}

interface Request {
  [field: string]: unknown;
  ttl_ms?: number;
  wait_ms?: number;
}

/** Says whether a grant marks its tick as done, so that asking again would skip it. */
function spendsTick(request: Request): boolean {
  return "tick_ms" in request && !request.at_least_once;
}

function milliseconds(option: string, value: number | undefined): number | undefined {
  if (value === undefined) return undefined;
  if (!Number.isFinite(value)) throw new InvalidError(`${option} must be a number of milliseconds, and is ${String(value)}`);
  return Math.ceil(value);
}

function requestFor(name: string, options: LockOptions): Request & { owner: string } {
  if (typeof options !== "object") throw new InvalidError("the options come last, as an object such as { waitMs: 5000 }");
  const known = ["ttlMs", "waitMs", "signal", "shared", "permits", "owner", "minHoldMs", "maxHoldMs", "freeOnError"];
  const unknown = Object.keys(options).find((option) => !known.includes(option));
  if (unknown !== undefined) throw new InvalidError(`${unknown} is none of the options ${known.join(", ")}`);
  return {
    name,
    ttl_ms: milliseconds("ttlMs", options.ttlMs),
    wait_ms: milliseconds("waitMs", options.waitMs),
    shared: options.shared,
    permits: options.permits,
    owner: options.owner ?? `${hostname().slice(0, 200)}:${process.pid}`,
    min_hold_ms: milliseconds("minHoldMs", options.minHoldMs),
    max_hold_ms: milliseconds("maxHoldMs", options.maxHoldMs),
  };
}

/** Takes locks. */
export class Client implements AsyncDisposable {
  readonly #transport: Transport;
  readonly #leases = new Set<Lease>();
  #closed = false;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Waits for name, in order of arrival. Take the lease with `await using`, or unlock it. */
  async lock(name: string, options: LockOptions = {}): Promise<Lease> {
    const request = requestFor(name, options);
    return (await this.#acquire("/v1/lock", request, { ...options, owner: request.owner }, options.signal)) as Lease;
  }

  /** Is lock that throws BusyError in place of waiting. */
  tryLock(name: string, options: Omit<LockOptions, "waitMs"> = {}): Promise<Lease> {
    return this.lock(name, { ...options, waitMs: 0 });
  }

  /** Takes up a claim that Lease.detach left, with the same token. A handle works once. */
  async resume(handle: string, { ttlMs, signal }: Pick<LockOptions, "ttlMs" | "signal"> = {}): Promise<Lease> {
    return (await this.#acquire("/v1/resume", { handle, ttl_ms: milliseconds("ttlMs", ttlMs) }, {}, signal)) as Lease;
  }

  /** Calls work under the lock. It throws LostError if the lease did not last. */
  async do<Result>(name: string, work: Work<Result>, options: LockOptions = {}): Promise<Result> {
    return this.#run(await this.lock(name, options), work);
  }

  /** Is do that stands again after a loss or an outage. */
  async lead<Result>(name: string, work: Work<Result>, options: LockOptions = {}): Promise<Result> {
    for (;;) {
      let lease: Lease | undefined;
      try {
        lease = await this.lock(name, options);
        return await this.#run(lease, work);
      } catch (error) {
        const failedToStand = lease === undefined && (error instanceof UnavailableError || error instanceof LostError);
        if (!failedToStand && !lease?.lost) throw error;
        if (failedToStand) await sleep(250);
      }
    }
  }

  /** Calls work for a tick on one of the hosts that ask, and says whether that was this one. */
  async once(name: string, tick: Date, work: Work<unknown>, { atLeastOnce, ...options }: OnceOptions = {}): Promise<boolean> {
    if (!(tick instanceof Date)) throw new InvalidError("the tick must be a Date");
    const request = { ...requestFor(name, options), tick_ms: tick.getTime(), at_least_once: atLeastOnce };
    const terms = { ...options, owner: request.owner };
    const lease = await this.#acquire("/v1/once", request, terms, options.signal);
    if (lease !== undefined) await this.#run(lease, work, atLeastOnce ? request.tick_ms : undefined);
    return lease !== undefined;
  }

  /** Ends the waits and the leases. A lease whose work is still running keeps its name until it runs out. */
  async close(): Promise<void> {
    this.#closed = true;
    const leases = [...this.#leases];
    for (const lease of leases) lease.end(new ClosedError("the client is closed"));
    await Promise.allSettled(leases.filter((lease) => !lease.atWork).map((lease) => lease.unlock()));
    this.#transport.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #run<Result>(lease: Lease, work: Work<Result>, tick?: number): Promise<Result> {
    let result: Result;
    try {
      lease.beginWork();
      result = await work(lease);
    } catch (error) {
      await lease.finish(true).catch((loss: Error) => {
        if (loss !== error) loss.cause = error;
        throw loss;
      });
      throw error;
    }
    await lease.finish(false, tick);
    return result;
  }

  async #acquire(path: string, request: Request, terms: Terms, signal?: AbortSignal): Promise<Lease | undefined> {
    for (;;) {
      let sent = new Moment();
      let grant = await this.#ask(path, request, signal);
      if (grant === undefined) return undefined;
      // The time counts from the request, so after a long wait little may be left.
      if (sent.elapsed() >= grant.valid_for_ms / 3) {
        try {
          sent = new Moment();
          grant = { ...grant, ...(await this.#transport.insist<Validity>("/v1/renew", { handle: grant.handle })) };
        } catch (error) {
          if (error instanceof LostError && path !== "/v1/resume" && !spendsTick(request)) continue;
          throw error;
        }
      }
      const lease = new Lease(this.#transport, grant, sent, terms);
      if (this.#closed) lease.end(new ClosedError("the client is closed"));
      lease.signal.throwIfAborted();
      this.#leases.add(lease);
      lease.signal.addEventListener("abort", () => this.#leases.delete(lease));
      return lease;
    }
  }

  /** Asks again while the server is away: for one TTL, or for the rest of a shorter wait. */
  async #ask(path: string, request: Request, signal?: AbortSignal): Promise<Grant | undefined> {
    const start = performance.now();
    const wait = request.wait_ms ?? Infinity;
    let inDoubt = false;
    for (let awaySince = Infinity; ; await sleep(50)) {
      const asked = performance.now();
      const left = wait > 0 ? Math.max(Math.round(start + wait - asked), 0) : wait;
      try {
        const body = { ...request, wait_ms: left === Infinity ? undefined : left };
        const grant = await this.#transport.post<Grant | undefined>(path, body, Math.max(left, 0) + callTime, signal);
        if (grant !== undefined || !inDoubt) return grant;
        throw new UnavailableError("the tick is marked as done, perhaps by a request of ours whose answer was lost");
      } catch (error) {
        inDoubt ||= error instanceof ServerAwayError && error.mayHaveArrived && spendsTick(request);
        const failed = performance.now();
        awaySince = failed - asked > callTime ? failed : Math.min(awaySince, failed);
        const tooLong = failed - awaySince > (request.ttl_ms ?? 15_000) || failed - start > Math.max(wait, 2000);
        if (!(error instanceof ServerAwayError) || tooLong) throw error;
      }
    }
  }
}
