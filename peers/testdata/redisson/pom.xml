<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that RedissonLock.java runs with. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>peers</groupId>
  <artifactId>redisson</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.redisson</groupId>
      <artifactId>redisson</artifactId>
      <version>4.0.0</version>
    </dependency>
  </dependencies>
</project>
