# The healthy instances of the Nacos service `orders`, through the `http` source.
apiVersion: nodekeep.dev/v1alpha1
kind: ThirdPartyService
metadata:
  name: orders
spec:
  ports:
    - {name: http, port: 80}
  endpointSource:
    http:
      # For Nacos 2.2, ask /nacos/v2/ns/instance/list, and point items at /data/hosts.
      url: http://nacos.example.com:8848/nacos/v3/client/ns/instance/list?serviceName=orders
      items: /data
      address: /ip
      port: /port
      healthy: /healthy
      weight: /weight
  probe:
    tcpSocket: {}
