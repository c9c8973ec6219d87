/** Any failure of anylock's. The kinds are those of the Go library. */
export class AnylockError extends Error {
  override readonly name: string = this.constructor.name;
}

/** Others hold the name or wait for it. */
export class BusyError extends AnylockError {}

/** A lease ended before it was unlocked, so another may hold the name. */
export class LostError extends AnylockError {}

/** The server or the store did not answer, or failed. */
export class UnavailableError extends AnylockError {}

/** The server or the store refused the credentials or a privilege. */
export class DeniedError extends AnylockError {}

/** A name, option or URL is wrong, or past a stated limit. */
export class InvalidError extends AnylockError {}

/** The client has been closed. */
export class ClosedError extends AnylockError {}

/** The server did not answer, or is stopping. The request is worth repeating. */
export class ServerAwayError extends UnavailableError {
  override readonly name = "UnavailableError";

  get mayHaveArrived(): boolean {
    return (this.cause as NodeJS.ErrnoException | undefined)?.syscall !== "connect";
  }
}

export interface Failure {
  error?: string;
  message?: string;
}

// To a client, a server that is closed is only away.
const kinds = new Map([
  ["busy", BusyError],
  ["lost", LostError],
  ["denied", DeniedError],
  ["invalid", InvalidError],
  ["closed", ServerAwayError],
]);

export function errorOf(failure: Failure): AnylockError {
  return new (kinds.get(failure.error ?? "") ?? UnavailableError)(failure.message);
}
