{{- define "warmpath.hostPrefix" -}}
{{ . }}/{{ ternary 128 32 (contains ":" .) }}
{{- end -}}

{{/* Takes (list $ OPERATOR): In keeps a pod on the routers' nodes, and NotIn off them. */}}
{{- define "warmpath.nodeAffinity" -}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: kubernetes.io/hostname
              operator: {{ last . }}
              values: {{ keys (first .).Values.director.routerNodes | sortAlpha | toJson }}
{{- end -}}

{{/* Pod fields for direct server return: the node takes packets for the VIP, but never claims it. */}}
{{- define "warmpath.directedRouter" -}}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{ include "warmpath.nodeAffinity" (list . "In") }}
initContainers:
  - name: vip
    {{- include "warmpath.image" (list . "-director") | nindent 4 }}
    securityContext: {privileged: true, runAsNonRoot: false, runAsUser: 0, readOnlyRootFilesystem: true}
    command:
      - sh
      - -ec
      - >-
        echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore;
        echo 2 > /proc/sys/net/ipv4/conf/all/arp_announce;
        ip address replace "$$0" dev lo scope host
      - {{ include "warmpath.hostPrefix" .Values.director.vip | quote }}
{{- end -}}
