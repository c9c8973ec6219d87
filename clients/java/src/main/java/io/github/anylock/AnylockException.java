package io.github.anylock;

import java.util.Map;

/** Any failure of anylock's. The kinds are those of the Go library. */
@SuppressWarnings("serial")
public class AnylockException extends RuntimeException {
    AnylockException(String message, Throwable cause) {
        super(message, cause);
    }

    /** Others hold the name or wait for it. */
    public static final class Busy extends AnylockException {
        Busy(String message) {
            super(message, null);
        }
    }

    /** A lease ended before it was unlocked, so another may hold the name. */
    public static final class Lost extends AnylockException {
        Lost(String message) {
            super(message, null);
        }
    }

    /** The server or the store did not answer, or failed. */
    public static class Unavailable extends AnylockException {
        Unavailable(String message, Throwable cause) {
            super(message, cause);
        }
    }

    /** The server or the store refused the credentials or a privilege. */
    public static final class Denied extends AnylockException {
        Denied(String message, Throwable cause) {
            super(message, cause);
        }
    }

    /** A name, option or URL is wrong, or past a stated limit. */
    public static final class Invalid extends AnylockException {
        Invalid(String message, Throwable cause) {
            super(message, cause);
        }
    }

    /** The client has been closed. */
    public static final class Closed extends AnylockException {
        Closed() {
            super("the client is closed", null);
        }
    }

    /** The server did not answer, or is stopping. The request is worth repeating. */
    static final class ServerAway extends Unavailable {
        final boolean mayHaveArrived;

        ServerAway(String message, Throwable cause, boolean mayHaveArrived) {
            super(message, cause);
            this.mayHaveArrived = mayHaveArrived;
        }
    }

    static AnylockException of(Map<String, String> failure) {
        String message = failure.getOrDefault("message", "something other than anylock serve has answered");
        return switch (failure.getOrDefault("error", "closed")) {
            case "busy" -> new Busy(message);
            case "lost" -> new Lost(message);
            case "denied" -> new Denied(message, null);
            case "invalid" -> new Invalid(message, null);
            case "closed" -> new ServerAway(message, null, true); // to a client, it is only away
            default -> new Unavailable(message, null);
        };
    }
}
