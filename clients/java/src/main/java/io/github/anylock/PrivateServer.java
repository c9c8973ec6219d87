package io.github.anylock;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;

/** A server that lasts as long as this process, and is started again if it dies. */
final class PrivateServer {
    private final String url;
    private Process process;
    private Path socket;
    private boolean closed;

    PrivateServer(String url) {
        this.url = url;
    }

    synchronized Path socket() throws IOException {
        if (closed) {
            throw new AnylockException.Closed();
        }
        if (socket != null && !(process.isAlive() && Files.exists(socket))) {
            if (url.strip().regionMatches(true, 0, "memory:", 0, "memory:".length())) {
                throw new AnylockException.Unavailable("anylock serve has ended, and with it the store", null);
            }
            process.getOutputStream().close();
            Path dead = socket;
            socket = null;
            Files.deleteIfExists(dead);
            Files.deleteIfExists(dead.getParent());
        }
        if (socket == null) {
            socket = start();
        }
        return socket;
    }

    /** The server stops when its stdin closes. The URL stays out of ps. */
    private Path start() throws IOException {
        ProcessBuilder command = new ProcessBuilder("anylock", "serve", "--private");
        command.redirectError(ProcessBuilder.Redirect.INHERIT).environment().put("ANYLOCK_URL", url);
        try {
            process = command.start();
        } catch (IOException e) {
            throw new AnylockException.Invalid("the anylock command cannot be run from PATH; install it with: "
                + "go install github.com/anylock/anylock/cmd/anylock@latest", e);
        }
        try (BufferedReader stdout = process.inputReader(StandardCharsets.UTF_8)) {
            String line = stdout.readLine();
            if (line == null) {
                throw new IOException("anylock serve has ended before it listened; see its stderr");
            }
            Map<String, String> answer = Json.read(line);
            if (!answer.containsKey("socket")) {
                throw AnylockException.of(answer);
            }
            return Path.of(answer.get("socket"));
        }
    }

    synchronized void close() throws IOException {
        closed = true;
        process.getOutputStream().close();
    }
}
