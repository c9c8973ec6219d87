package io.github.anylock;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.net.URI;
import java.nio.file.Path;
import java.security.NoSuchAlgorithmException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import javax.net.ssl.SSLContext;

/**
 * One distributed lock, on any store that the anylock command knows. Any thread may use it, and an interrupt ends a wait.
 *
 * <pre>{@code
 * try (Anylock locks = Anylock.open("redis://cache"); Lease lease = locks.lock("orders:42")) {
 *     lease.onLost(loss -> payment.cancel());
 *     charge(order, lease.token());
 * }
 * }</pre>
 */
public final class Anylock implements AutoCloseable {
    /** The JVM says pid@host, and other clients host:pid. */
    private static final String OWNER = ManagementFactory.getRuntimeMXBean().getName().replaceFirst("^(\\d+)@(.*)", "$2:$1");
    private static final long USUAL_TTL_MILLIS = 15_000;

    private final Transport transport;
    private final PrivateServer server; // null for one that was connected to
    private final Executor renewals = Threads.forRenewals();
    private final Set<Lease> leases = ConcurrentHashMap.newKeySet();
    private volatile boolean closed;

    /** Runs under a lease. Its thread is interrupted if the lease is lost. */
    @FunctionalInterface
    public interface Work<E extends Exception> {
        /** Does the work. */
        void run(Lease lease) throws E, InterruptedException;
    }

    private Anylock(Transport transport, PrivateServer server) {
        this.transport = transport;
        this.server = server;
    }

    /** Returns a client of the store at url, through a server of its own that ends with this process. */
    public static Anylock open(String url) {
        PrivateServer server = new PrivateServer(url);
        try {
            server.socket();
        } catch (IOException e) {
            throw new AnylockException.Unavailable(e.getMessage(), e);
        }
        return new Anylock(new Transport(() -> Connection.to(server.socket()), "localhost", null), server);
    }

    /** Returns a client of the anylock serve at a socket's path. */
    public static Anylock connect(String address) {
        return connect(address, null, null);
    }

    /** Returns a client of the anylock serve at a socket's path, or at http(s)://HOST:PORT. Token and tls may be null. */
    public static Anylock connect(String address, String token, SSLContext tls) {
        String place = address.strip().replaceFirst("^unix://", "");
        if (!place.matches(".*(://.*|:\\d+)")) {
            return new Anylock(new Transport(() -> Connection.to(Path.of(place)), "localhost", token), null);
        }
        URI uri = place.matches("(?i)https?://([a-z0-9.-]+|\\[[0-9a-f:]+])(:\\d{1,5})?/?") ? URI.create(place) : null;
        if (uri == null || uri.getHost() == null) {
            throw new AnylockException.Invalid(
                "connect takes a socket's path or http(s)://HOST:PORT; for a store's URL, call open", null);
        }
        try {
            SSLContext secure = uri.getScheme().equalsIgnoreCase("http") ? null : tls == null ? SSLContext.getDefault() : tls;
            return new Anylock(new Transport(() -> Connection.to(uri, secure), uri.getAuthority(), token), null);
        } catch (NoSuchAlgorithmException e) {
            throw new AnylockException.Invalid("this JVM has no TLS", e);
        }
    }

    /** Waits for name, in order of arrival. */
    public Lease lock(String name) throws InterruptedException {
        return lock(name, LockOptions.DEFAULTS);
    }

    /** Waits for name, in order of arrival. */
    public Lease lock(String name, LockOptions options) throws InterruptedException {
        if (options.fields.containsKey("at_least_once")) {
            throw new AnylockException.Invalid("atLeastOnce is only for once", null);
        }
        return acquire("/v1/lock", named(name, options));
    }

    /** Is lock that throws Busy in place of waiting. */
    public Lease tryLock(String name) throws InterruptedException {
        return tryLock(name, LockOptions.DEFAULTS);
    }

    /** Is lock that throws Busy in place of waiting. */
    public Lease tryLock(String name, LockOptions options) throws InterruptedException {
        return lock(name, options.maxWait(Duration.ZERO));
    }

    /** Takes up a claim that {@link Lease#detach} left, with the same token. A handle works once. Options may give a TTL. */
    public Lease resume(String handle, LockOptions options) throws InterruptedException {
        return acquire("/v1/resume", options.with("handle", handle));
    }

    /** Runs work under the lock. It throws Lost if the lease did not last. */
    public <E extends Exception> void run(String name, LockOptions options, Work<E> work) throws E, InterruptedException {
        runUnder(lock(name, options), work);
    }

    /** Is run that stands again after a loss or an outage. */
    public <E extends Exception> void lead(String name, LockOptions options, Work<E> work) throws E, InterruptedException {
        while (true) {
            Lease lease;
            try {
                lease = lock(name, options);
            } catch (AnylockException.Unavailable | AnylockException.Lost e) {
                Thread.sleep(250);
                continue;
            }
            try {
                runUnder(lease, work);
                return;
            } catch (AnylockException.Lost e) {
                if (!lease.wasLost()) {
                    throw e; // it is another lease's
                }
            }
        }
    }

    /** Runs work for a tick on one of the hosts that ask, and says whether that was this one. */
    public <E extends Exception> boolean once(String name, Instant tick, LockOptions options, Work<E> work)
            throws E, InterruptedException {
        Lease lease = acquire("/v1/once", named(name, options).with("tick_ms", tick.toEpochMilli()));
        if (lease != null) {
            runUnder(lease, work);
        }
        return lease != null;
    }

    /** Ends the waits and the leases. A lease whose work is still running keeps its name until it runs out. */
    @Override
    public void close() {
        closed = true;
        for (Lease lease : List.copyOf(leases)) {
            lease.end(new AnylockException.Closed());
            try {
                if (!lease.atWork) {
                    lease.close();
                }
            } catch (AnylockException e) {
                // It only says that the lease has ended.
            }
        }
        transport.close();
        try {
            if (server != null) {
                server.close();
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Says whether a grant marks its tick as done, so that asking again would skip it. */
    private static boolean spendsTick(LockOptions request) {
        return request.fields.containsKey("tick_ms") && !request.fields.containsKey("at_least_once");
    }

    private static LockOptions named(String name, LockOptions options) {
        return options.with("name", name).with("owner", options.fields.getOrDefault("owner", OWNER));
    }

    private static <E extends Exception> void runUnder(Lease lease, Work<E> work) throws E, InterruptedException {
        Thread worker = Thread.currentThread();
        lease.atWork = true;
        // A lease ends under its mutex, so no interrupt comes after finishWork.
        lease.ended.thenAccept(loss -> {
            if (loss != null && lease.atWork) {
                worker.interrupt();
            }
        });
        try {
            lease.check();
            work.run(lease);
        } catch (Exception | Error e) {
            boolean byAnother = e instanceof InterruptedException && !lease.ended.isDone();
            try {
                finishWork(lease, true);
            } catch (AnylockException loss) {
                if (loss != e) {
                    loss.addSuppressed(e);
                }
                if (byAnother) {
                    worker.interrupt(); // which the loss would hide
                }
                throw loss;
            }
            throw e;
        }
        finishWork(lease, false);
    }

    private static void finishWork(Lease lease, boolean failed) {
        synchronized (lease.mutex) {
            lease.atWork = false;
            if (lease.ended.getNow(null) != null) {
                Thread.interrupted(); // the loss is thrown in its place
            }
        }
        lease.finish(failed, !failed);
    }

    /** Returns null for a tick that is done. */
    private Lease acquire(String path, LockOptions request) throws InterruptedException {
        while (true) {
            Moment sent = Moment.now();
            Map<String, String> grant = ask(path, request);
            if (grant.isEmpty()) {
                return null;
            }
            Map<String, String> validity = grant;
            // The time counts from the request, so after a long wait little may be left.
            if (sent.elapsed().toMillis() >= Long.parseLong(grant.get("valid_for_ms")) / 3) {
                try {
                    sent = Moment.now();
                    validity = transport.insist("/v1/renew", Map.of("handle", grant.get("handle")));
                } catch (AnylockException.Lost e) {
                    if (request.fields.containsKey("handle") || spendsTick(request)) {
                        throw e;
                    }
                    continue;
                }
            }
            Lease lease = new Lease(transport, renewals, request, grant);
            lease.extend(sent, validity);
            leases.add(lease);
            lease.ended.thenRun(() -> leases.remove(lease));
            if (closed) {
                lease.end(new AnylockException.Closed());
            }
            lease.check();
            return lease;
        }
    }

    /** Asks again while the server is away: for one TTL, or for the rest of a shorter wait. */
    private Map<String, String> ask(String path, LockOptions request) throws InterruptedException {
        long wait = (Long) request.fields.getOrDefault("wait_ms", 1L << 53);
        long ttl = (Long) request.fields.getOrDefault("ttl_ms", USUAL_TTL_MILLIS);
        Moment start = Moment.now();
        boolean inDoubt = false;
        if (spendsTick(request)) {
            transport.dropIdle(); // one that has gone stale would leave a doubt
        }
        for (long awaySince = Long.MAX_VALUE;; Thread.sleep(50)) {
            long asked = start.elapsed().toMillis();
            long left = wait > 0 ? Math.max(wait - asked, 0) : wait;
            try {
                Duration timeout = Transport.CALL_TIME.plusMillis(Math.max(left, 0));
                Map<String, String> grant = transport.post(path, request.with("wait_ms", left).fields, timeout);
                if (grant.isEmpty() && inDoubt) {
                    throw new AnylockException.Unavailable("the tick is marked as done, perhaps by a request of ours", null);
                }
                return grant;
            } catch (AnylockException.ServerAway e) {
                inDoubt |= e.mayHaveArrived && spendsTick(request);
                long failed = start.elapsed().toMillis();
                awaySince = failed - asked > Transport.CALL_TIME.toMillis() ? failed : Math.min(awaySince, failed);
                if (failed - awaySince > ttl || failed > Math.max(wait, Transport.PATIENCE.toMillis())) {
                    throw e;
                }
            }
        }
    }
}
