{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- /* An empty `from` would let everyone in. */}}
{{- $neighbours := list (dict "podSelector" dict) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "kubetide.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "kubetide.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - from: {{- .readers | default $neighbours | toYaml | nindent 8 }}
      ports:
        - port: {{ $.Values.ports.grpc }}
        - port: {{ $.Values.ports.http }}
    - from: {{- .scrapers | default $neighbours | toYaml | nindent 8 }}
      ports:
        - port: {{ $.Values.ports.metrics }}
  {{- with .egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
