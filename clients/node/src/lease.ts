import { AnylockError, LostError, ServerAwayError, UnavailableError } from "./errors.js";
import { callTime, maxDelay, type Transport } from "./transport.js";

/** Has both clocks, since the monotonic one stops while a machine sleeps. */
export class Moment {
  readonly #monotonic = performance.now();
  readonly #wall = Date.now();

  elapsed(): number {
    return Math.max(performance.now() - this.#monotonic, Date.now() - this.#wall);
  }
}

export interface Validity {
  valid_for_ms: number;
}

export interface Grant extends Validity {
  name: string;
  handle: string;
  token: string;
}

/** What the request for a lease says about its renewals and its unlock. */
export interface Terms {
  owner?: string;
  freeOnError?: boolean;
}

/** A held lock. It ends by this process's clock unless it is renewed, which happens by itself. */
export class Lease implements AsyncDisposable {
  readonly name: string;
  /** Of two leases on a name, at least one of them exclusive, the later has the greater token. */
  readonly token: bigint;

  readonly #transport: Transport;
  readonly #handle: string;
  readonly #terms: Terms;
  readonly #ended = new AbortController();
  #sent: Moment; // of the last request that was granted
  #validFor: number;
  #failure?: Error; // of the last renewal
  #loss?: AnylockError;
  #unlocked = false;
  #atWork = false;
  #renewal?: NodeJS.Timeout;
  #expiry?: NodeJS.Timeout;

  /** @internal */
  constructor(transport: Transport, grant: Grant, sent: Moment, terms: Terms) {
    this.name = grant.name;
    this.token = BigInt(grant.token);
    this.#transport = transport;
    this.#handle = grant.handle;
    this.#terms = terms;
    this.#sent = sent;
    this.#validFor = grant.valid_for_ms;
    this.#plan();
  }

  /** Aborts when the lease ends. Reading it reads the clock, so it is right even after the event loop was blocked. */
  get signal(): AbortSignal {
    this.#timeLeft();
    return this.#ended.signal;
  }

  /** The milliseconds until the lease is lost, unless it is renewed. It is 0 once the lease has ended. */
  get validForMs(): number {
    return this.#timeLeft();
  }

  /** Frees the name. It throws LostError if the lease had been lost, and may be called twice. */
  unlock(): Promise<void> {
    return this.#unlock(false);
  }

  /** Ends the lease here, and returns a handle for Client.resume. The claim lasts one TTL. */
  async detach(): Promise<string> {
    this.signal.throwIfAborted();
    await this.#transport.insist("/v1/detach", { handle: this.#handle });
    this.signal.throwIfAborted();
    this.#unlocked = true;
    this.end();
    return this.#handle;
  }

  /** Is unlock, but a release that fails is only a warning: the work is done. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.finish(false);
  }

  /** @internal */
  get lost(): boolean {
    return this.#loss instanceof LostError;
  }

  /** @internal */
  get atWork(): boolean {
    return this.#atWork;
  }

  /**
   * From here on the lease keeps the program alive, and closing the client does not free its name.
   * @internal
   */
  beginWork(): void {
    this.#atWork = true;
    this.signal.throwIfAborted();
    this.#watchExpiry();
  }

  /** @internal */
  async finish(failed: boolean, doneTick?: number): Promise<void> {
    try {
      await this.#unlock(failed, doneTick);
    } catch (error) {
      if (!(error instanceof UnavailableError)) throw error;
      process.emitWarning(`${error.message}; the lock on ${JSON.stringify(this.name)} will run out`, "AnylockWarning");
    }
  }

  /** @internal */
  end(loss?: AnylockError): void {
    if (this.#ended.signal.aborted) return;
    this.#loss = loss;
    clearTimeout(this.#renewal);
    clearTimeout(this.#expiry);
    this.#ended.abort(loss ?? new LostError(`the lease on ${JSON.stringify(this.name)} has been given up`));
  }

  async #unlock(failed: boolean, doneTick?: number): Promise<void> {
    const held = this.#timeLeft() > 0;
    const first = !this.#unlocked;
    this.#unlocked = true;
    this.end();
    const lift = failed && this.#terms.freeOnError;
    const request = { handle: this.#handle, lift_min_hold: lift, done_tick_ms: held ? doneTick : undefined };
    try {
      if (first && held) await this.#release(request);
      else if (first) await this.#transport.post("/v1/unlock", request, 250); // the answer is known, and the server likely away
    } catch (error) {
      if (error instanceof LostError) this.#loss ??= error;
      if (this.#loss === undefined) throw error;
    }
    if (this.#loss !== undefined) throw this.#loss;
  }

  async #release(request: object): Promise<void> {
    try {
      await this.#transport.post("/v1/unlock", request, callTime);
    } catch (error) {
      if (!(error instanceof ServerAwayError)) throw error;
      await this.#transport.insist("/v1/unlock", request).catch((again: unknown) => {
        if (!(again instanceof LostError)) throw again; // the first try may have freed it
      });
    }
  }

  /** Ends a lease whose time is up. */
  #timeLeft(): number {
    if (this.#ended.signal.aborted) return 0;
    const left = this.#validFor - this.#sent.elapsed();
    if (left > 0) return left;
    const why = this.#failure === undefined ? "" : `: ${this.#failure.message}`;
    this.end(new LostError(`the lease on ${JSON.stringify(this.name)} could not be renewed in time${why}`));
    return 0;
  }

  #plan(): void {
    this.#renewIn(this.#validFor / 3 - this.#sent.elapsed());
    this.#watchExpiry();
  }

  #renewIn(delay: number): void {
    this.#renewal = setTimeout(() => void this.#renew(), Math.min(Math.max(delay, 10), maxDelay)).unref();
  }

  #watchExpiry(): void {
    clearTimeout(this.#expiry);
    const left = this.#timeLeft();
    if (left === 0) return;
    this.#expiry = setTimeout(() => this.#watchExpiry(), Math.min(left, maxDelay));
    if (!this.#atWork) this.#expiry.unref();
  }

  async #renew(): Promise<void> {
    const left = this.#timeLeft();
    if (left === 0) return;
    const sent = new Moment();
    const request = { handle: this.#handle, reclaim: true, owner: this.#terms.owner };
    try {
      // If it hangs, there is time for another.
      const answer = await this.#transport.post<Validity>("/v1/renew", request, Math.min(Math.max(left / 2, 250), callTime));
      if (this.#timeLeft() === 0) return; // a loss is final
      this.#sent = sent;
      this.#validFor = answer.valid_for_ms;
      this.#failure = undefined;
      this.#plan();
    } catch (error) {
      if (error instanceof LostError) this.end(error);
      this.#failure = error as Error;
      if (this.#timeLeft() > 0) this.#renewIn(Math.min(this.#validFor / 30, 250));
    }
  }
}
