#include "server/admin/certificate.h"

#include "base/io.h"

#include <gnutls/gnutls.h>

static tw_status read_pem(const char *path, buffer *text, tw_error *error)
{
    int code = io_read_file(AT_FDCWD, path, text);
    if (code != 0) {
        return fail_read_file(error, code, path);
    }
    buffer_text(text);
    return text->failed ? fail_memory(error) : TW_OK;
}

static gnutls_datum_t datum_of(const buffer *text)
{
    return (gnutls_datum_t){(unsigned char *)text->data, (unsigned)text->size};
}

/* GnuTLS checks that the key is the certificate's, which it is not in the middle of a renewal. */
static tw_status add_credentials(certificate *c, const certificate *fresh, const server_options *o,
                                 tw_error *error)
{
    gnutls_certificate_credentials_t credentials = NULL;
    if (!buffer_reserve(&c->loaded, sizeof(void *)) ||
        gnutls_certificate_allocate_credentials(&credentials) < 0) {
        return fail_memory(error);
    }
    gnutls_datum_t chain = datum_of(&fresh->chain);
    gnutls_datum_t key = datum_of(&fresh->key);
    int code = gnutls_certificate_set_x509_key_mem(credentials, &chain, &key, GNUTLS_X509_FMT_PEM);
    if (code < 0) {
        gnutls_certificate_free_credentials(credentials);
        return fail(error, TW_INVALID,
                    "%s and %s: these must be a certificate and its private key, in PEM and "
                    "without a passphrase (%s)",
                    o->tls_cert, o->tls_key, gnutls_strerror(code));
    }
    *BUFFER_PUSH(&c->loaded, void *) = credentials;
    c->current = credentials;
    return TW_OK;
}

static tw_status replace(certificate *c, certificate *fresh, const server_options *o,
                         tw_error *error)
{
    TRY(read_pem(o->tls_cert, &fresh->chain, error));
    TRY(read_pem(o->tls_key, &fresh->key, error));
    if (c->current && slice_equal(buffer_slice(&c->chain), buffer_slice(&fresh->chain))) {
        return TW_OK;
    }
    TRY(add_credentials(c, fresh, o, error));
    buffer old[] = {c->chain, c->key};
    c->chain = fresh->chain;
    c->key = fresh->key;
    fresh->chain = old[0];
    fresh->key = old[1];
    return TW_OK;
}

tw_status certificate_load(certificate *c, const server_options *o, tw_error *error)
{
    certificate fresh = {0};
    tw_status status = o->tls_cert ? replace(c, &fresh, o, error) : TW_OK;
    certificate_close(&fresh);
    return status;
}

void certificate_apply(const certificate *c, struct MHD_Connection *connection)
{
    void *current = c->current;
    if (current) {
        gnutls_credentials_set(
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
            GNUTLS_CRD_CERTIFICATE, current);
    }
}

void certificate_close(certificate *c)
{
    for (size_t i = 0; i < BUFFER_COUNT(c->loaded, void *); i++) {
        gnutls_certificate_free_credentials(BUFFER_ITEMS(c->loaded, void *)[i]);
    }
    buffer_free(&c->loaded);
    buffer_free(&c->chain);
    buffer_free(&c->key);
}
