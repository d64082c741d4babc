<?xml version="1.0" encoding="UTF-8"?>
<!-- The user `ann` may use the queues under `open.`, and that of dead letters. The ports are system properties. -->
<beans xmlns="http://www.springframework.org/schema/beans" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
                           http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <bean class="org.springframework.context.support.PropertySourcesPlaceholderConfigurer"/>
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="tests" useJmx="false" advisorySupport="false">
    <persistenceAdapter>
      <kahaDB directory="store" journalMaxFileLength="8mb"/>
    </persistenceAdapter>
    <plugins>
      <simpleAuthenticationPlugin>
        <users>
          <authenticationUser username="ann" password="hunter2" groups="users"/>
        </users>
      </simpleAuthenticationPlugin>
      <authorizationPlugin>
        <map>
          <authorizationMap>
            <authorizationEntries>
              <authorizationEntry queue="open.>" read="users" write="users" admin="users"/>
              <authorizationEntry queue="ActiveMQ.DLQ" read="users" write="users" admin="users"/>
            </authorizationEntries>
          </authorizationMap>
        </map>
      </authorizationPlugin>
    </plugins>
    <transportConnectors>
      <transportConnector uri="amqp://127.0.0.1:${port.amqp}"/>
      <transportConnector uri="amqp+ssl://127.0.0.1:${port.amqps}"/>
      <transportConnector uri="stomp://127.0.0.1:${port.stomp}"/>
    </transportConnectors>
  </broker>
</beans>
