package io.github.anylock;

import java.io.IOException;
import java.net.BindException;
import java.security.cert.CertificateException;
import java.time.Duration;
import java.util.Deque;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.Future;

/** Sends requests to anylock serve. */
final class Transport {
    /** The server gives up on a call that does not wait for others sooner than this. */
    static final Duration CALL_TIME = Duration.ofSeconds(6);
    /** How long a call that does not wait goes on while the server is away. */
    static final Duration PATIENCE = Duration.ofSeconds(2);
    private static final int MAX_IDLE = 16;

    interface Dialer {
        Connection dial() throws IOException;
    }

    private final Dialer dialer;
    private final String headers;
    private final Deque<Connection> idle = new ConcurrentLinkedDeque<>();
    private final Set<Connection> busy = ConcurrentHashMap.newKeySet();
    private volatile boolean closed;

    Transport(Dialer dialer, String host, String token) {
        if (token != null && !token.strip().matches("[!-~]+")) {
            throw new AnylockException.Invalid("the token must be one word of ASCII", null);
        }
        this.dialer = dialer;
        this.headers = "Host: " + host + "\r\nContent-Type: application/json\r\n"
            + (token == null ? "" : "Authorization: Bearer " + token.strip() + "\r\n");
    }

    /** Sends one request. An answer with no content is empty. */
    Map<String, String> post(String path, Map<String, ?> body, Duration timeout) throws InterruptedException {
        Connection.Answer answer;
        Connection connection = idle.pollFirst();
        try {
            connection = connection == null ? dialer.dial() : connection;
            answer = exchange(connection, path, Json.write(body), timeout);
        } catch (IOException e) {
            if (Thread.interrupted()) {
                throw new InterruptedException();
            }
            if (closed) {
                throw new AnylockException.Closed();
            }
            // The second is what a Unix socket of another user's gives.
            if (e.getCause() instanceof CertificateException || e instanceof BindException) {
                throw new AnylockException.Denied(e.getMessage(), e);
            }
            dropIdle(); // they are likely as dead
            throw new AnylockException.ServerAway("anylock serve does not answer: " + e, e, connection != null);
        }
        if (answer.status() >= 300) {
            throw AnylockException.of(answer.body());
        }
        return answer.body();
    }

    private Connection.Answer exchange(Connection connection, String path, String body, Duration timeout) throws IOException {
        busy.add(connection);
        Future<?> limit = Threads.after(timeout, connection::close);
        boolean fit = false;
        try {
            if (closed) {
                throw new AnylockException.Closed();
            }
            Connection.Answer answer = connection.post(path, headers, body);
            fit = true;
            return answer;
        } finally {
            busy.remove(connection);
            if (limit.cancel(false) && fit && !closed && idle.size() < MAX_IDLE) {
                idle.addFirst(connection);
            } else {
                connection.close();
            }
        }
    }

    /** Is post that rides out a short absence of the server. */
    Map<String, String> insist(String path, Map<String, ?> body) throws InterruptedException {
        for (Moment start = Moment.now();; Thread.sleep(50)) {
            try {
                return post(path, body, CALL_TIME);
            } catch (AnylockException.ServerAway e) {
                if (start.elapsed().compareTo(PATIENCE) > 0) {
                    throw e;
                }
            }
        }
    }

    void dropIdle() {
        for (Connection c = idle.poll(); c != null; c = idle.poll()) {
            c.close();
        }
    }

    void close() {
        closed = true;
        busy.forEach(Connection::close);
        dropIdle();
    }
}
