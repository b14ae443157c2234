import secrets

from django.shortcuts import render
from rest_framework.decorators import api_view
from rest_framework.response import Response

POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; connect-src 'self';"
    " img-src 'self'; font-src 'self'; require-trusted-types-for 'script';"
    " trusted-types agents-chat"
)


def order(request):
    nonce = secrets.token_urlsafe()
    context = {"csp_nonce": nonce, "agent": request.GET.get("agent")}
    response = render(request, "shop/order.html", context)
    response["Content-Security-Policy"] = POLICY.format(nonce)
    return response


@api_view()
def stock(request):
    return Response({"kettles": 3})
