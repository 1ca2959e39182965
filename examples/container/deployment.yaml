# nginx and fpm in one pod. Replace the image with the one that you built from the Containerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels: {app: app}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: app}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9253"}
    spec:
      # More than the sleep before the stop and FPM_STOP_TIMEOUT together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fpm
          image: registry.example.com/app:1
          env:
            - {name: FPM_LISTEN, value: "127.0.0.1:9000"}
            - {name: FPM_WORKERS, value: "8"}
            - {name: FPM_STOP_TIMEOUT, value: 30s}
          ports:
            - {name: monitor, containerPort: 9253}
          startupProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
          # Requests keep coming until the Service has dropped the pod.
          lifecycle: &linger
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: 500m, memory: 768Mi}
            limits: {memory: 768Mi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, subPath: fpm, mountPath: /tmp}
        - name: nginx
          image: docker.io/nginxinc/nginx-unprivileged:stable
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
          lifecycle: *linger
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          securityContext: *confined
          volumeMounts:
            - {name: tmp, subPath: nginx, mountPath: /tmp}
            - {name: nginx, mountPath: /etc/nginx/conf.d}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: nginx, configMap: {name: app-nginx}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-nginx
data:
  default.conf: |
    upstream fpm {
        server 127.0.0.1:9000;
        keepalive 32;
    }
    server {
        listen 8080;
        location / {
            include fastcgi_params;
            fastcgi_param SCRIPT_FILENAME /srv/www/index.php;
            fastcgi_keep_conn on;
            fastcgi_pass fpm;
        }
    }
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector: {app: app}
  ports:
    - {port: 80, targetPort: http}
---
# Needs an adapter, such as prometheus-adapter, that offers fpm_queue_length as a metric of pods.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: app
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: app}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric: {name: fpm_queue_length}
        target: {type: AverageValue, averageValue: "2"}
    # A queue is empty whenever there are enough pods, so alone it would scale down too far.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
