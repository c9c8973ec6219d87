package io.github.anylock;

import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.function.Consumer;

/** A held lock. It ends by this process's clock unless it is renewed, which happens by itself. Any thread may use it. */
public final class Lease implements AutoCloseable {
    private static final long SHORT_MILLIS = 250;

    /** Completes when the lease ends: with the loss, or with null. */
    final CompletableFuture<AnylockException> ended = new CompletableFuture<>();
    /** Set while work runs under the lease. */
    volatile boolean atWork;
    /** Is not the lease itself, whose monitor a user might hold while the timers need it. */
    final Object mutex = new Object();

    private final Transport transport;
    private final Executor renewals;
    private final LockOptions request;
    private final String name;
    private final long token;
    private final String handle;

    // The rest is guarded by mutex.
    private Moment sent; // of the last request that was granted
    private Duration length;
    private AnylockException failure; // of the last renewal
    private AnylockException loss;
    private boolean unlocked;
    private Future<?> renewal;
    private Future<?> expiry;

    Lease(Transport transport, Executor renewals, LockOptions request, Map<String, String> grant) {
        this.transport = transport;
        this.renewals = renewals;
        this.request = request;
        this.name = grant.get("name");
        this.token = Long.parseLong(grant.get("token"));
        this.handle = grant.get("handle");
    }

    /** Returns the name that was locked. */
    public String name() {
        return name;
    }

    /** Of two leases on a name, at least one of them exclusive, the later has the greater token. */
    public long token() {
        return token;
    }

    /** Returns the time until the lease is lost, unless it is renewed. It reads the clock, so it is zero after a pause. */
    public Duration validFor() {
        synchronized (mutex) {
            Duration left = length.minus(sent.elapsed());
            if (!ended.isDone() && left.compareTo(Duration.ZERO) <= 0) {
                String why = failure == null ? "" : ": " + failure.getMessage();
                end(new AnylockException.Lost("the lease on " + name + " could not be renewed in time" + why));
            }
            return ended.isDone() ? Duration.ZERO : left;
        }
    }

    /** Throws unless the lease is held. */
    public void check() {
        synchronized (mutex) {
            if (validFor().isZero()) {
                throw loss == null ? new AnylockException.Lost("the lease on " + name + " has been given up") : loss;
            }
        }
    }

    /** Calls back, on another thread, if the lease ends before it is unlocked or has already. Stop work then. */
    public void onLost(Consumer<AnylockException> callback) {
        ended.thenAccept(cause -> {
            if (cause != null) {
                Threads.CALLBACKS.execute(() -> callback.accept(cause));
            }
        });
    }

    /** Ends the lease here, and returns a handle for {@link Anylock#resume}. The claim lasts one TTL. */
    public String detach() throws InterruptedException {
        check();
        transport.insist("/v1/detach", Map.of("handle", handle));
        synchronized (mutex) {
            check();
            unlocked = true;
            end(null);
        }
        return handle;
    }

    /**
     * Frees the name, even on a thread that is interrupted, and may be called twice. It throws Lost if the lease
     * did not last. A release that fails is only logged: the work is done, and the lock will run out.
     */
    @Override
    public void close() {
        finish(false, false);
    }

    boolean wasLost() {
        synchronized (mutex) {
            return loss instanceof AnylockException.Lost;
        }
    }

    /** With done, it marks the tick of an at-least-once call, unless the lease has ended. */
    void finish(boolean failed, boolean done) {
        boolean held;
        synchronized (mutex) {
            if (unlocked) {
                return;
            }
            held = !validFor().isZero();
            unlocked = true;
            end(null);
        }
        Map<String, Object> body = new HashMap<>(Map.of("handle", handle, "lift_min_hold", failed && request.freesOnError));
        if (done && held && request.fields.containsKey("at_least_once")) {
            body.put("done_tick_ms", request.fields.get("tick_ms"));
        }
        AnylockException outcome = release(body, held);
        synchronized (mutex) {
            loss = loss == null && outcome instanceof AnylockException.Lost ? outcome : loss;
            if (loss != null) {
                throw loss;
            }
        }
        if (outcome != null) {
            System.getLogger("anylock").log(System.Logger.Level.WARNING, "the lock on " + name + " will run out", outcome);
        }
    }

    /** Returns what went wrong, or null. */
    private AnylockException release(Map<String, Object> body, boolean held) {
        boolean interrupted = Thread.interrupted();
        boolean inDoubt = false; // an earlier try may have freed it
        try {
            try {
                // For a lease that has ended, the answer is known, and the server likely away.
                transport.post("/v1/unlock", body, held ? Transport.CALL_TIME : Duration.ofMillis(SHORT_MILLIS));
            } catch (AnylockException.ServerAway e) {
                inDoubt = true;
                if (held) {
                    transport.insist("/v1/unlock", body);
                }
            }
            return null;
        } catch (AnylockException e) {
            return inDoubt && e instanceof AnylockException.Lost ? null : e;
        } catch (InterruptedException e) {
            interrupted = true;
            return new AnylockException.Unavailable("the unlock was interrupted", e);
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    void end(AnylockException cause) {
        synchronized (mutex) {
            if (!ended.isDone()) {
                loss = cause;
                renewal.cancel(false);
                expiry.cancel(false);
                ended.complete(cause);
            }
        }
    }

    /** Takes in a grant or a renewal, and plans the next. */
    void extend(Moment asked, Map<String, String> answer) {
        synchronized (mutex) {
            sent = asked;
            length = Duration.ofMillis(Long.parseLong(answer.get("valid_for_ms")));
            failure = null;
            renewIn(length.dividedBy(3).minus(sent.elapsed()).toMillis());
            if (expiry != null) {
                expiry.cancel(false);
            }
            expiry = Threads.after(length.minus(sent.elapsed()), this::watchExpiry);
        }
    }

    private void watchExpiry() {
        synchronized (mutex) {
            Duration left = validFor();
            if (!left.isZero()) {
                expiry.cancel(false);
                expiry = Threads.after(left, this::watchExpiry);
            }
        }
    }

    private void renewIn(long millis) {
        renewal = Threads.after(Duration.ofMillis(Math.max(millis, 10)), () -> renewals.execute(this::renew));
    }

    private void renew() {
        Duration left = validFor();
        if (left.isZero()) {
            return;
        }
        Moment asked = Moment.now();
        Map<String, Object> body = Map.of("handle", handle, "reclaim", true, "owner", request.fields.getOrDefault("owner", ""));
        // If it hangs, there is time for another.
        long timeout = Math.min(Math.max(left.toMillis() / 2, SHORT_MILLIS), Transport.CALL_TIME.toMillis());
        try {
            Map<String, String> answer = transport.post("/v1/renew", body, Duration.ofMillis(timeout));
            synchronized (mutex) {
                if (!validFor().isZero()) { // a loss is final
                    extend(asked, answer);
                }
            }
        } catch (AnylockException.Lost e) {
            end(e);
        } catch (AnylockException e) {
            synchronized (mutex) {
                failure = e;
                renewIn(Math.min(length.toMillis() / 30, SHORT_MILLIS));
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt(); // the lease will run out
        }
    }
}
