# These are documentation addresses, and without a probe nothing dials them.
apiVersion: nodekeep.dev/v1alpha1
kind: ThirdPartyService
metadata:
  name: database
spec:
  ports:
    - {name: sql, port: 5432}
  endpointSource:
    endpoints:
      - address: 192.0.2.10
      - address: 192.0.2.11:5433
      - address: 2001:db8::10
