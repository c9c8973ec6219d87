package io.github.anylock;

import java.time.Duration;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** The threads behind leases. They end when they are idle, and none keeps the program alive. */
final class Threads {
    /** Runs the user's callbacks, which may block. */
    static final Executor CALLBACKS = Executors.newCachedThreadPool(Threads::daemon);
    /** A longer delay could overflow in the queue of timers. */
    private static final long CENTURY_NANOS = TimeUnit.DAYS.toNanos(36_500);
    private static final int MAX_RENEWALS = 16;
    private static final ScheduledThreadPoolExecutor TIMERS = new ScheduledThreadPoolExecutor(1, Threads::daemon);

    static {
        TIMERS.setRemoveOnCancelPolicy(true);
        TIMERS.setKeepAliveTime(1, TimeUnit.MINUTES);
        TIMERS.allowCoreThreadTimeOut(true);
    }

    private Threads() {
    }

    /** Runs a task that must not block. */
    static Future<?> after(Duration delay, Runnable task) {
        return TIMERS.schedule(task, Math.min(TimeUnit.NANOSECONDS.convert(delay), CENTURY_NANOS), TimeUnit.NANOSECONDS);
    }

    /** Each client has its own, so that a server which hangs holds up no other's leases. */
    static Executor forRenewals() {
        ThreadPoolExecutor pool =
            new ThreadPoolExecutor(MAX_RENEWALS, MAX_RENEWALS, 1, TimeUnit.MINUTES, new LinkedBlockingQueue<>(), Threads::daemon);
        pool.allowCoreThreadTimeOut(true);
        return pool;
    }

    private static Thread daemon(Runnable task) {
        Thread thread = new Thread(task, "anylock");
        thread.setDaemon(true);
        return thread;
    }
}
