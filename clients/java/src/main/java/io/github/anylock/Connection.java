package io.github.anylock;

import java.io.BufferedInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.net.StandardProtocolFamily;
import java.net.StandardSocketOptions;
import java.net.URI;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLSocket;
import jdk.net.ExtendedSocketOptions;

/** Speaks the little of HTTP that anylock serve needs. The JDK's client cannot use a Unix socket. */
final class Connection {
    private static final int CONNECT_MILLIS = 2000;
    private static final int MAX_HEAD = 16 << 10;
    private static final Pattern STATUS = Pattern.compile("^http/1\\.[01] (\\d{3})");
    private static final Pattern LENGTH = Pattern.compile("\r\ncontent-length: *(\\d{1,6})\r\n");

    /** An interrupt closes it, and so ends a request. */
    private final SocketChannel channel;
    private final InputStream in;
    private final OutputStream out;

    record Answer(int status, Map<String, String> body) {
    }

    private Connection(SocketChannel channel, InputStream in, OutputStream out) {
        this.channel = channel;
        this.in = new BufferedInputStream(in);
        this.out = out;
    }

    static Connection to(Path socket) throws IOException {
        SocketChannel channel = SocketChannel.open(StandardProtocolFamily.UNIX);
        channel.connect(UnixDomainSocketAddress.of(socket)); // which closes it if it fails
        return new Connection(channel, Channels.newInputStream(channel), Channels.newOutputStream(channel));
    }

    /** Uses TLS unless tls is null. */
    static Connection to(URI server, SSLContext tls) throws IOException {
        int usualPort = tls == null ? 80 : 443;
        int port = server.getPort() < 0 ? usualPort : server.getPort();
        SocketChannel channel = SocketChannel.open();
        try {
            channel.setOption(StandardSocketOptions.TCP_NODELAY, true).setOption(StandardSocketOptions.SO_KEEPALIVE, true);
            // A wait must notice that the server's host has gone.
            if (channel.supportedOptions().contains(ExtendedSocketOptions.TCP_KEEPIDLE)) {
                channel.setOption(ExtendedSocketOptions.TCP_KEEPIDLE, 5).setOption(ExtendedSocketOptions.TCP_KEEPINTERVAL, 1);
            }
            channel.socket().connect(new InetSocketAddress(server.getHost(), port), CONNECT_MILLIS);
            if (tls == null) {
                return new Connection(channel, Channels.newInputStream(channel), Channels.newOutputStream(channel));
            }
            SSLSocket secure = (SSLSocket) tls.getSocketFactory().createSocket(channel.socket(), server.getHost(), port, true);
            SSLParameters parameters = secure.getSSLParameters();
            parameters.setEndpointIdentificationAlgorithm("HTTPS");
            secure.setSSLParameters(parameters);
            return new Connection(channel, secure.getInputStream(), secure.getOutputStream());
        } catch (IOException e) {
            channel.close();
            throw e;
        }
    }

    /** Each line of headers ends in CRLF, and all the text is ASCII. */
    Answer post(String path, String headers, String body) throws IOException {
        String request = "POST " + path + " HTTP/1.1\r\n" + headers + "Content-Length: " + body.length() + "\r\n\r\n" + body;
        out.write(request.getBytes(StandardCharsets.US_ASCII));
        out.flush();

        String head = readHead().toLowerCase(Locale.ROOT);
        Matcher status = STATUS.matcher(head);
        Matcher length = LENGTH.matcher(head);
        if (!status.find() || !status.group(1).equals("204") && !length.find()) {
            throw new IOException("the answer is not HTTP with a Content-Length");
        }
        int size = status.group(1).equals("204") ? 0 : Integer.parseInt(length.group(1));
        byte[] content = in.readNBytes(size);
        if (content.length < size) {
            throw new EOFException("the answer is cut short");
        }
        return new Answer(Integer.parseInt(status.group(1)), Json.read(new String(content, StandardCharsets.UTF_8)));
    }

    private String readHead() throws IOException {
        StringBuilder head = new StringBuilder();
        while (head.indexOf("\r\n\r\n", head.length() - 4) < 0) {
            int next = in.read();
            if (next < 0 || head.length() > MAX_HEAD) {
                throw new EOFException("the connection has closed");
            }
            head.append((char) next);
        }
        return head.toString();
    }

    void close() {
        try {
            channel.close();
        } catch (IOException e) {
            // It is closed all the same.
        }
    }
}
