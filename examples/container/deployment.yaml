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
      # More than the sleep before the stop and process_control_timeout together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        # www-data. The image would start as root.
        runAsUser: 33
        runAsGroup: 33
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fpm
          image: registry.example.com/app:1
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
            # One file, which hides none of the image's and is read after them.
            - {name: fpm, subPath: pod.conf, mountPath: /usr/local/etc/php-fpm.d/zzz-pod.conf}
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
        - {name: fpm, configMap: {name: app-fpm}}
        - {name: nginx, configMap: {name: app-nginx}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-fpm
data:
  pod.conf: |
    [global]
    monitor.listen = 0.0.0.0:9253
    process_control_timeout = 30s
    log.format = json

    [www]
    ; The image listens on every address, and whoever reaches the port can run code.
    listen = 127.0.0.1:9000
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
            fastcgi_param SCRIPT_FILENAME /var/www/html/index.php;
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
