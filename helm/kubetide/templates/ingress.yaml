{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.host must be set when ingress.enabled is true" .host }}
{{- $usual := dict "nginx.ingress.kubernetes.io/backend-protocol" ($.Values.tls.enabled | ternary "HTTPS" "HTTP") }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "kubetide.metadata" $ | nindent 2 }}
  annotations: {{- merge dict .annotations $usual | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "kubetide.fullname" $ }}
                port:
                  name: http
{{- end }}
{{- end }}
