/* The instance's role, from a mock of the metadata service on loopback. */
#include "support.h"

#include "s3/credentials/provider.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define ROLES "GET /latest/meta-data/iam/security-credentials/"

typedef struct service {
    int fd;
    bool gives_tokens;
    bool has_role;
    int throttles;
} service;

static int answer(service *s, const char *request, const char **body)
{
    *body = "";
    if (s->throttles-- > 0) {
        return 429;
    }
    if (strstr(request, "PUT /latest/api/token ")) {
        *body = "a-token";
        return s->gives_tokens && strstr(request, "token-ttl-seconds: ") ? 200 : 403;
    }
    if (s->gives_tokens && !strstr(request, "X-aws-ec2-metadata-token: a-token\r\n")) {
        return 401;
    }
    *body =
        strstr(request, ROLES "trainer ")
            ? "{\"Code\": \"Success\", \"AccessKeyId\": \"id\", \"SecretAccessKey\": \"secret\","
              " \"Token\": \"token\", \"Expiration\": \"2026-12-25T18:00:00Z\"}"
            : "trainer\n";
    return s->has_role && strstr(request, ROLES) ? 200 : 404;
}

static void *serve(void *argument)
{
    service *s = argument;
    for (int fd = 0; (fd = accept(s->fd, NULL, NULL)) >= 0; close(fd)) {
        char request[2048] = "";
        for (ssize_t size = 0, got = 1; got > 0 && !strstr(request, "\r\n\r\n"); size += got) {
            got = read(fd, request + size, sizeof request - 1 - (size_t)size);
        }
        const char *body = NULL;
        int status = answer(s, request, &body);
        dprintf(fd, "HTTP/1.1 %d -\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n%s", status,
                strlen(body), body);
    }
    return NULL;
}

static tw_status ask(service s, credentials *found)
{
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    s.fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(s.fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(s.fd, 4), 0);
    getsockname(s.fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    char place[64];
    snprintf(place, sizeof place, "http://127.0.0.1:%d/", ntohs(address.sin_port));
    setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", place, 1);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, serve, &s), 0);

    settings configured = {0};
    assert_int_equal(settings_load(&configured, NULL), TW_OK);
    assert_string_equal(settings_variable(&configured, "AWS_EC2_METADATA_SERVICE_ENDPOINT"), place);
    tw_status status = provide_from_instance(&(provider){&configured, .found = found}, NULL);
    settings_free(&configured);
    shutdown(s.fd, SHUT_RDWR);
    pthread_join(thread, NULL);
    close(s.fd);
    return status;
}

static void both_versions_of_the_service_give_the_role(void **state)
{
    for (int version = 1; version <= 2; version++) {
        credentials found = {0};
        assert_int_equal(ask((service){0, version == 2, true, version - 1}, &found), TW_OK);
        assert_string_equal(buffer_text(&found.access_key), "id");
        assert_string_equal(buffer_text(&found.secret_key), "secret");
        assert_string_equal(buffer_text(&found.token), "token");
        assert_int_equal(found.expires_s, 1798221600);
        credentials_free(&found);
    }
}

static void an_instance_may_have_no_role(void **state)
{
    credentials found = {0};
    assert_int_equal(ask((service){.gives_tokens = true}, &found), TW_NOT_FOUND);
    assert_false(credentials_exist(&found));
}

static void expiry_times_have_zones(void **state)
{
    const char *const same[] = {"2026-12-25T18:00:00Z", "2026-12-25T10:00:00.123456-08:00",
                                "2026-12-25 23:30:00+0530", "2026-12-25T18:00:00UTC"};
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        credentials c = {0};
        assert_int_equal(credentials_set_expiry(&c, slice_of(same[i]), NULL), TW_OK);
        assert_int_equal(c.expires_s, 1798221600);
    }
}

int main(void)
{
    clearenv();
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_versions_of_the_service_give_the_role),
        cmocka_unit_test(an_instance_may_have_no_role),
        cmocka_unit_test(expiry_times_have_zones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
