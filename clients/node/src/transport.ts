import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { AnylockError, ClosedError, DeniedError, errorOf, ServerAwayError, type Failure } from "./errors.js";
import { PrivateServer } from "./private.js";

/** The server gives up on a call that does not wait for others sooner than this, in milliseconds. */
export const callTime = 6000;

/** The longest delay that a timer takes. */
export const maxDelay = 2 ** 31 - 1;

/** Sends requests to anylock serve. */
export class Transport {
  readonly #server: URL | string | PrivateServer;
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;
  readonly #headers: http.OutgoingHttpHeaders = { "Content-Type": "application/json" };
  #closed = false;

  /** A string is the path of a socket. */
  constructor(server: URL | string | PrivateServer, token?: string, ca?: string | Buffer) {
    this.#server = server;
    this.#protocol = server instanceof URL && server.protocol === "https:" ? https : http;
    this.#agent = new this.#protocol.Agent({ keepAlive: true, maxFreeSockets: 16, ca });
    if (token !== undefined) this.#headers.Authorization = `Bearer ${token.trim()}`;
  }

  /** Sends one request. An answer with no content is undefined. */
  async post<Answer>(path: string, body: object, timeout: number, signal?: AbortSignal): Promise<Answer> {
    let timer: NodeJS.Timeout | undefined;
    try {
      signal?.throwIfAborted();
      if (this.#closed) throw new ClosedError("the client is closed");
      const server = this.#server instanceof PrivateServer ? await this.#server.socket() : this.#server;
      const options = { method: "POST", path, headers: this.#headers, agent: this.#agent, signal };
      const request =
        server instanceof URL ? this.#protocol.request(server, options) : http.request({ ...options, socketPath: server });
      if (timeout <= maxDelay) timer = setTimeout(() => request.destroy(new Error("no answer in time")), timeout);
      const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
        request.on("response", resolve).on("error", reject).end(JSON.stringify(body));
      });
      const content = await text(response);
      if (response.statusCode === 204) return undefined as Answer;
      if (response.statusCode === 200) return JSON.parse(content) as Answer;
      throw errorOf(JSON.parse(content) as Failure);
    } catch (cause) {
      signal?.throwIfAborted();
      throw this.#explain(cause as NodeJS.ErrnoException);
    } finally {
      clearTimeout(timer);
    }
  }

  #explain(cause: NodeJS.ErrnoException): AnylockError {
    if (cause instanceof AnylockError) return cause;
    if (this.#closed) return new ClosedError("the client is closed");
    if (cause.code === "ENOENT" && this.#server instanceof PrivateServer) this.#server.stop(); // its socket has been removed
    if (/CERT|UNABLE_TO_VERIFY|EACCES/.test(cause.code ?? "")) return new DeniedError(cause.message, { cause });
    return new ServerAwayError(`anylock serve does not answer: ${cause.message}`, { cause });
  }

  /** Is post that rides out a short absence of the server. */
  async insist<Answer>(path: string, body: object, signal?: AbortSignal): Promise<Answer> {
    for (const giveUp = performance.now() + 2000; ; await sleep(50)) {
      try {
        return await this.post<Answer>(path, body, callTime, signal);
      } catch (error) {
        if (!(error instanceof ServerAwayError) || performance.now() >= giveUp) throw error;
      }
    }
  }

  close(): void {
    this.#closed = true;
    this.#agent.destroy();
    if (this.#server instanceof PrivateServer) this.#server.stop();
  }
}
