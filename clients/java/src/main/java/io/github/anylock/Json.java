package io.github.anylock;

import java.util.HashMap;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Writes and reads objects with no nesting, which is all that a lease takes. The JDK has no JSON. */
final class Json {
    private static final Pattern MEMBER = Pattern.compile("\"(\\w+)\"\\s*:\\s*(?:\"((?:[^\"\\\\]++|\\\\.)*+)\"|([\\w-]+))");
    private static final Pattern ESCAPE = Pattern.compile("\\\\(?:u(\\p{XDigit}{4})|(.))");

    private Json() {
    }

    /** Takes strings, numbers and booleans, and returns ASCII. */
    static String write(Map<String, ?> object) {
        return object.entrySet().stream()
            .map(m -> quote(m.getKey()) + ":" + (m.getValue() instanceof String text ? quote(text) : m.getValue()))
            .collect(Collectors.joining(",", "{", "}"));
    }

    private static String quote(String text) {
        StringBuilder quoted = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            boolean plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
            quoted.append(plain ? String.valueOf(c) : String.format("\\u%04x", (int) c));
        }
        return quoted.append('"').toString();
    }

    /** Returns each value as text. */
    static Map<String, String> read(String object) {
        Map<String, String> members = new HashMap<>();
        for (Matcher m = MEMBER.matcher(object); m.find();) {
            members.put(m.group(1), m.group(2) == null ? m.group(3) : unescape(m.group(2)));
        }
        return members;
    }

    private static String unescape(String text) {
        return ESCAPE.matcher(text).replaceAll(m -> {
            if (m.group(1) != null) {
                return Matcher.quoteReplacement(String.valueOf((char) Integer.parseInt(m.group(1), 16)));
            }
            int control = "bfnrt".indexOf(m.group(2));
            return Matcher.quoteReplacement(control < 0 ? m.group(2) : "\b\f\n\r\t".substring(control, control + 1));
        });
    }
}
