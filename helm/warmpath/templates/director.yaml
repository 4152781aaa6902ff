{{- if .Values.director.enabled }}
{{- $director := .Values.director }}
{{- $self := list . "director" }}
{{- $vip := required "director.vip must be the address that clients will call." $director.vip }}
{{- if lt (len $director.routerNodes) (int .Values.router.replicas) }}
{{- fail "director.routerNodes must name a node for each of router.replicas." }}
{{- end }}
{{- if $director.settings.address }}
{{- if gt (int $director.replicas) 1 }}{{ fail "Each director needs an address of its own, so with director.settings.address set director.replicas=1." }}{{ end }}
{{- else if or $director.privileged (ne (contains ":" $vip) .Values.ipv6) }}
{{- fail "director.settings.address must be a spare address: the node's own will not do on a NIC under vfio, or for a VIP of the other IP family." }}
{{- end }}
{{- $own := dict "vip" (printf (ternary "[%s]:8080" "%s:8080" (contains ":" $vip)) $vip) "backend" (values $director.routerNodes | sortAlpha) }}
{{- $_ := set $own "admin" (ternary "[::]:9091" ":9091" .Values.ipv6) }}
{{- $fields := include "warmpath.nodeAffinity" (list . "NotIn") | fromYaml }}
{{- $fields = merge $fields (dict "hostNetwork" true "securityContext" (dict "runAsUser" 0)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "warmpath.metadata" $self | nindent 2 }}
spec:
  replicas: {{ int $director.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels:
      {{- include "warmpath.selector" $self | nindent 6 }}
  template:
    metadata:
      {{- include "warmpath.podMetadata" (list . "director" $director dict) | nindent 6 }}
    spec:
      {{- include "warmpath.podFields" (list . $director $fields) | nindent 6 }}
      containers:
        - name: director
          {{- include "warmpath.image" (list . "-director" $director.imageTag) | nindent 10 }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $director.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW]}
            {{- end }}
          command: [warmpath-director]
          args:
            {{- range $director.eal }}
            {{ include "warmpath.argument" . }}
            {{- end }}
            - "--"
            {{- if not $director.settings.address }}
            - --address=$(NODE_IP)
            {{- end }}
            {{- print (include "warmpath.flags" $own) (include "warmpath.flags" $director.settings) | trim | nindent 12 }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: admin, containerPort: 9091}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{ toJson $director.resources }}
          volumeMounts:
            - {name: run, mountPath: /var/run/dpdk}
            {{- range $director.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: run, emptyDir: {}}
        {{- range $director.volumes }}
        - {{ toJson . }}
        {{- end }}
---
{{ include "warmpath.disruptionBudget" $self }}
{{- end }}
