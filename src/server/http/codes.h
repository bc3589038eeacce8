/* S3's errors: the code, the HTTP status, and the message unless a request has a better one. */
#pragma once

// clang-format off
#define S3_ERRORS(X)                                                                               \
    X(AccessDenied, 403, "Access Denied")                                                          \
    X(AccessForbidden, 403, "CORSResponse: CORS is not enabled for this bucket.")                  \
    X(AuthorizationHeaderMalformed, 400, "The authorization header you provided is not valid.")    \
    X(AuthorizationQueryParametersError, 400, "The authorization query parameters that you "       \
      "provided are not valid.")                                                                   \
    X(BadDigest, 400, "The Content-MD5 you specified did not match what we received.")             \
    X(BadRequest, 400, "Insufficient information. Origin request header needed.")                  \
    X(BucketAlreadyOwnedByYou, 409, "Your previous request to create the named bucket succeeded "  \
      "and you already own it.")                                                                   \
    X(BucketNotEmpty, 409, "The bucket you tried to delete is not empty")                          \
    X(EntityTooLarge, 400, "Your proposed upload exceeds the maximum allowed size")                \
    X(EntityTooSmall, 400, "Your proposed upload is smaller than the minimum allowed size")        \
    X(IncompleteBody, 400, "You did not provide the number of bytes specified by the "             \
      "Content-Length HTTP header")                                                                \
    X(InsufficientStorage, 507, "The server's disk is full. Deletes still work.")                  \
    X(InternalError, 500, "We encountered an internal error. Please try again.")                   \
    X(InvalidAccessKeyId, 403, "The AWS Access Key Id you provided does not exist in our "         \
      "records.")                                                                                  \
    X(InvalidArgument, 400, "Invalid Argument")                                                    \
    X(InvalidBucketName, 400, "The specified bucket is not valid.")                                \
    X(InvalidDigest, 400, "The Content-MD5 you specified was invalid.")                            \
    X(InvalidLocationConstraint, 400, "The specified location-constraint is not valid")            \
    X(InvalidPart, 400, "One or more of the specified parts could not be found. The part may not " \
      "have been uploaded, or the specified entity tag may not match the part's entity tag.")      \
    X(InvalidPartOrder, 400, "The list of parts was not in ascending order. Parts must be "        \
      "ordered by part number.")                                                                   \
    X(InvalidPolicyDocument, 400, "The form's policy is not valid.")                               \
    X(InvalidRange, 416, "The requested range is not satisfiable")                                 \
    X(InvalidRequest, 400, "Invalid Request")                                                      \
    X(InvalidTag, 400, "The tag provided was not a valid tag.")                                    \
    X(InvalidURI, 400, "Couldn't parse the specified URI.")                                        \
    X(KeyTooLongError, 400, "Your key is too long")                                                \
    X(MalformedPolicy, 400, "The policy is not valid.")                                            \
    X(MalformedPOSTRequest, 400, "The body of your POST request is not well-formed "               \
      "multipart/form-data.")                                                                      \
    X(MalformedTrailerError, 400, "The request contained trailing data that was not well-formed "  \
      "or did not conform to our published schema.")                                               \
    X(MalformedXML, 400, "The XML you provided was not well-formed or did not validate against "   \
      "our published schema")                                                                      \
    X(MaxMessageLengthExceeded, 400, "Your request was too big.")                                  \
    X(MaxPostPreDataLengthExceededError, 400, "Your POST request fields preceding the upload "     \
      "file were too large.")                                                                      \
    X(MetadataTooLarge, 400, "Your metadata headers exceed the maximum allowed metadata size")     \
    X(MethodNotAllowed, 405, "The specified method is not allowed against this resource.")         \
    X(MissingContentLength, 411, "You must provide the Content-Length HTTP header.")               \
    X(NoSuchBucket, 404, "The specified bucket does not exist")                                    \
    X(NoSuchBucketPolicy, 404, "The bucket policy does not exist")                                 \
    X(NoSuchCORSConfiguration, 404, "The CORS configuration does not exist")                       \
    X(NoSuchKey, 404, "The specified key does not exist.")                                         \
    X(NoSuchLifecycleConfiguration, 404, "The lifecycle configuration does not exist")             \
    X(NoSuchPublicAccessBlockConfiguration, 404, "The public access block configuration was not "  \
      "found")                                                                                     \
    X(NoSuchTagSet, 404, "The TagSet does not exist")                                              \
    X(NoSuchUpload, 404, "The specified upload does not exist. The upload ID may be invalid, or "  \
      "the upload may have been aborted or completed.")                                            \
    X(NoSuchVersion, 404, "The specified version does not exist.")                                 \
    X(NoSuchWebsiteConfiguration, 404, "The specified bucket does not have a website "             \
      "configuration")                                                                             \
    X(NotImplemented, 501, "A header you provided implies functionality that is not implemented")  \
    X(ObjectLockConfigurationNotFoundError, 404, "Object Lock configuration does not exist for "   \
      "this bucket")                                                                               \
    X(OwnershipControlsNotFoundError, 404, "The bucket ownership controls were not found")         \
    X(PreconditionFailed, 412, "At least one of the pre-conditions you specified did not hold")    \
    X(QuotaExceeded, 403, "The write would take the bucket past its quota.")                       \
    X(RdmaFailed, 409, "The bytes could not be moved by RDMA.")                                    \
    X(RdmaNotConnected, 400, "The RDMA token is unknown, expired, busy, or another key's.")      \
    X(ReplicationConfigurationNotFoundError, 404, "The replication configuration was not found")   \
    X(RequestHeaderSectionTooLarge, 400, "Your request header section exceeds the maximum "        \
      "allowed size.")                                                                             \
    X(RequestTimeTooSkewed, 403, "The difference between the request time and the current time "   \
      "is too large.")                                                                             \
    X(ServerSideEncryptionConfigurationNotFoundError, 404, "The server side encryption "           \
      "configuration was not found")                                                               \
    X(ServiceUnavailable, 503, "This store's S3 back end cannot be used now. Try again.")          \
    X(SignatureDoesNotMatch, 403, "The request signature we calculated does not match the "        \
      "signature you provided. Check your key and signing method.")                                \
    X(SlowDown, 503, "Please reduce your request rate.")                                           \
    X(XAmzContentSHA256Mismatch, 400, "The provided 'x-amz-content-sha256' header does not match " \
      "what was computed.")
// clang-format on

typedef enum s3_code {
    S3_OK,
    S3_WOULD_WAIT, /* the step runs again on a thread that may */
    S3_MOVED,      /* compaction took a segment away: the step runs again */
#define AS_CODE(name, status, message) S3_##name,
    S3_ERRORS(AS_CODE)
#undef AS_CODE
} s3_code;

typedef struct s3_error {
    const char *name;
    unsigned status;
    const char *message;
} s3_error;

extern const s3_error s3_errors[];

/* Returns from the function unless the call gives S3_OK. */
#define CHECK(call)                                                                                \
    do {                                                                                           \
        s3_code checked = (call);                                                                  \
        if (checked != S3_OK) {                                                                    \
            return checked;                                                                        \
        }                                                                                          \
    } while (0)
